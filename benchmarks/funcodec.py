"""FunCodec's own modules, from the funcodec package."""

import torch
from torch import Tensor

from audiotok.families import funcodec
from benchmarks.contender import Case, TorchPeer, batched
from benchmarks.frameworks import import_alone
from benchmarks.random_weights import load_into, random_checkpoint, stored_settings


class Funcodec(TorchPeer):
    """An unsegmented, normalising model, on the waveform or on magnitude and phase."""

    traced = True

    def __init__(self, model: str, codebooks: int) -> None:
        settings = stored_settings(model)
        self.planar = settings.get("encoder", "").endswith("2d")
        self.stft = {"n_fft": 512, "hop_length": 160} | settings["model_conf"].get("domain_conf", {})
        self.stft["window"] = torch.hann_window(self.stft["n_fft"])
        planes, suffix = (3, "2d") if self.planar else (1, "")
        width, decoding = settings["encoder_conf"].get("dimension", 128), dict(settings["decoder_conf"])
        decoding.pop("dimension", None)
        encoder = getattr(import_alone("funcodec.models.encoder.seanet_encoder"), f"SEANetEncoder{suffix}")
        decoder = getattr(import_alone("funcodec.models.decoder.seanet_decoder"), f"SEANetDecoder{suffix}")
        quantizer = import_alone("funcodec.models.quantizer.costume_quantizer").CostumeQuantizer
        parts = {
            "encoder": encoder(planes, **settings["encoder_conf"]),
            "quantizer": quantizer(width, **settings["quantizer_conf"]),
            "decoder": decoder(width, planes, **decoding),
        }
        self.model = load_into(torch.nn.ModuleDict(parts), model, funcodec.select)

    def to_codes(self, waveform: Tensor) -> tuple[Tensor, ...]:
        x = batched(waveform, 3)
        scale = 1e-8 + x.square().mean(dim=2).sqrt()
        x = x / scale
        if self.planar:
            spectra = torch.stft(x[0], **self.stft, return_complex=True)
            size = spectra.abs().clamp(min=1e-6)
            x = torch.stack([size.log(), spectra.real / size, spectra.imag / size], dim=1)
        return self.model.quantizer.inference(self.model.encoder(x))[1][:, 0], scale

    def to_audio(self, codes: Tensor, scale: Tensor) -> Tensor:
        y = self.model.decoder(self.model.quantizer.decode(codes[:, None]).transpose(1, 2))
        if self.planar:
            y = torch.istft(torch.nn.functional.softplus(y[:, 0]) * torch.complex(y[:, 1], y[:, 2]), **self.stft)
        return y.reshape(1, -1) * scale


def _case(network: dict[str, object], model: dict[str, object], exported: type[Funcodec] | None, **fields: str) -> Case:
    network = {"norm": "time_group_norm", **network}
    settings = {
        "encoder_conf": network,
        "decoder_conf": network,
        "quantizer_conf": {"num_quantizers": 32},
        "model_conf": {"target_sample_hz": 16000, "segment_dur": None, "audio_normalize": True, **model},
        **fields,
    }
    return Case(random_checkpoint(settings), 32, {"FunCodec": Funcodec}, exported=exported)


_PLANAR = {"encoder": "encodec_seanet_encoder_2d", "decoder": "encodec_seanet_decoder_2d"}
CASES = {
    "funcodec-ds320": _case({}, {}, Funcodec),
    "funcodec-freq": _case({"dilation_base": 1}, {"codec_domain": ["mag_phase"] * 2}, None, **_PLANAR),
}
