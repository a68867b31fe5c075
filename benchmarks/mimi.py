"""Mimi's peers: transformers, moshi whole and streaming, and rustymimi."""

import re
import tempfile
from collections.abc import Iterable
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from audiotok.audio.blocks import Array
from audiotok.checkpoints.catalog import CATALOG
from audiotok.checkpoints.locate import locate
from benchmarks.contender import Case, StreamsAsMoshi, TorchPeer, batched, by_name
from benchmarks.frameworks import pad_by_plain_numbers

_STREAMED_FRAMES = 25
_HOP = 1920


def moshi_layout(checkpoint: Path) -> dict[str, torch.Tensor]:
    """The hub's weights under the names that moshi and rustymimi load."""
    hub, renamed = safetensors.torch.load_file(checkpoint), {}
    renames = {
        r"^decoder\.layers\.(2|5|8|11)\.conv\.": r"decoder.model.\1.convtr.convtr.",
        r"^(encoder|decoder)\.layers\.(.*)\.conv\.": r"\1.model.\2.conv.conv.",
        r"^downsample\.conv": "downsample.conv.conv.conv",
        r"^upsample\.conv": "upsample.convtr.convtr.convtr",
        r"_transformer\.": "_transformer.transformer.",
        r"input_layernorm": "norm1",
        r"post_attention_layernorm": "norm2",
        r"mlp\.fc": "linear",
        r"self_attn_layer_scale": "layer_scale_1",
        r"mlp_layer_scale": "layer_scale_2",
        r"o_proj": "out_proj",
        r"q_proj\.weight": "in_proj_weight",
        r"semantic_residual_vector_quantizer": "rvq_first",
        r"acoustic_residual_vector_quantizer": "rvq_rest",
        r"(layers\.\d+)\.codebook": r"vq.\1._codebook",
        r"embed_sum": "embedding_sum",
        r"initialized": "_initialized",
    }
    adjacent_pairs = torch.arange(512).view(8, 2, 32).transpose(1, 2).flatten()
    for key, tensor in hub.items():
        if ".k_proj." in key or ".v_proj." in key:
            continue
        if ".q_proj." in key:
            keys, values = (hub[key.replace("q_proj", name)] for name in ("k_proj", "v_proj"))
            tensor = torch.cat([tensor[adjacent_pairs], keys[adjacent_pairs], values])
        for pattern, replacement in renames.items():
            key = re.sub(pattern, replacement, key)
        renamed[key] = tensor
    return renamed


class Transformers(TorchPeer):
    def __init__(self, model: str, codebooks: int) -> None:
        from transformers import MimiModel

        self.model, self.codebooks = MimiModel.from_pretrained(locate(model).weights.parent).eval(), codebooks

    def to_codes(self, waveform: Tensor) -> tuple[Tensor, ...]:
        return (self.model.encode(batched(waveform, 3), num_quantizers=self.codebooks).audio_codes[0],)

    def to_audio(self, codes: Tensor) -> Tensor:
        return self.model.decode(codes[None]).audio_values[0]

    def make_exportable(self) -> None:
        pad_by_plain_numbers(self.model)


class Moshi(StreamsAsMoshi):
    def __init__(self, model: str, codebooks: int) -> None:
        from moshi.models.loaders import get_mimi

        with tempfile.NamedTemporaryFile(suffix=".safetensors") as file:
            file.write(safetensors.torch.save(moshi_layout(locate(model).weights)))
            file.flush()
            self.model = get_mimi(file.name, num_codebooks=codebooks)

    def encode(self, waveform: Array) -> Array:
        return self.model.encode(batched(waveform, 3))[0].numpy()

    def decode(self, codes: Array) -> Array:
        return self.model.decode(batched(codes, 3))[0].numpy()


class MoshiStreaming(Moshi):
    """In blocks of 2 s, which stay in cache."""

    def encode(self, waveform: Array) -> Array:
        with self.model.streaming(1):
            blocks = batched(waveform, 3).split(_STREAMED_FRAMES * _HOP, dim=-1)
            return torch.cat([self.model.encode(block) for block in blocks], dim=-1)[0].numpy()

    def decode(self, codes: Array) -> Array:
        with self.model.streaming(1):
            blocks = batched(codes, 3).split(_STREAMED_FRAMES, dim=-1)
            return torch.cat([self.model.decode(block) for block in blocks], dim=-1)[0].numpy()


class Rustymimi:
    def __init__(self, model: str, codebooks: int) -> None:
        import rustymimi

        with tempfile.NamedTemporaryFile(suffix=".safetensors") as file:
            file.write(safetensors.torch.save(moshi_layout(locate(model).weights)))
            file.flush()
            self.model = rustymimi.Tokenizer(file.name, num_codebooks=codebooks)

    def encode(self, waveform: Array) -> Array:
        self.model.reset()
        return self.model.encode(waveform[None, None])[0]

    def decode(self, codes: Array) -> Array:
        self.model.reset()
        return self.model.decode(codes[None].astype("uint32"))[0]

    def encode_frames(self, frames: Iterable[Array]) -> None:
        self.model.reset()
        for frame in frames:
            self.model.encode_step(frame[None, None])

    def decode_frames(self, frames: Iterable[Array]) -> None:
        self.model.reset()
        for frame in frames:
            self.model.decode_step(frame[None].astype("uint32"))


_LOAD = f"""
import numpy, soundfile, torch
from transformers import MimiModel
torch.set_grad_enabled(False)
model = MimiModel.from_pretrained("kyutai/mimi", revision="{CATALOG["mimi"].revision}", local_files_only=True)
"""
_ENCODE = """
audio = torch.from_numpy(soundfile.read("in.wav", dtype="float32")[0])
numpy.save("peer.npy", model.encode(audio[None, None], num_quantizers=8).audio_codes.numpy())
"""
_DECODE = """
soundfile.write("peer.wav", model.decode(torch.from_numpy(numpy.load("peer.npy"))).audio_values[0, 0].numpy(), 24000)
"""

CASES = {
    "mimi": Case(
        by_name,
        32,
        {"transformers": Transformers, "moshi": Moshi, "moshi in 2 s blocks": MoshiStreaming, "rustymimi": Rustymimi},
        streaming_peers={"moshi": Moshi, "rustymimi": Rustymimi},
        exported=Transformers,
        scripts={"encode": _LOAD + _ENCODE, "decode": _LOAD + _DECODE},
    )
}
