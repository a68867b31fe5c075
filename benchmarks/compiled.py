"""ONNX Runtime and OpenVINO as peers. They run a torch peer's export at a fixed length, which is their best case."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch

from audiotok.audio.blocks import Array
from benchmarks.contender import Case, Peer, TorchPeer
from benchmarks.exports import exported

LONGEST_SECONDS = 60  # they hold whole layers of a clip, and Mimi already takes 6 GB here

Graph = Callable[[Sequence[Array]], Sequence[Array]]
Runtime = Callable[[Path], Graph]  # from an ONNX file


class Compiled:
    """A torch peer's networks in another runtime. `prepare` must come before each new length."""

    def __init__(self, runtime: Runtime, peer: type[TorchPeer], model: str, codebooks: int) -> None:
        self._runtime = runtime
        self._export = partial(exported, peer, model, codebooks)
        self._front_end = peer.front_end(model)
        self._graphs: dict[str, Graph] = {}

    def prepare(self, waveform: Array) -> None:
        self._graphs.clear()
        folder = self._export(waveform)
        self._graphs = {way: self._runtime(folder / f"{way}.onnx") for way in ("encode", "decode")}

    def encode(self, waveform: Array) -> Array:
        codes, *self._kept = self._graphs["encode"](self._front_end(waveform))
        return codes

    def decode(self, codes: Array) -> Array:
        return self._graphs["decode"]([np.ascontiguousarray(codes, np.int64), *self._kept])[0]


def onnx_runtime(path: Path, *, int8: bool = False) -> Graph:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(_in_int8(path) if int8 else path, options, ["CPUExecutionProvider"])
    names = [each.name for each in session.get_inputs()]
    return lambda inputs: session.run(None, dict(zip(names, inputs, strict=True)))


def _in_int8(path: Path) -> Path:
    """Quantize the matrix products dynamically, but not the search for codes."""
    import onnx
    from onnxruntime.quantization import QuantType, quantize_dynamic

    saturates = not torch.cpu._is_vnni_supported()  # then its products overflow unless weights have 7 bits
    result = path.with_suffix(".int7.onnx" if saturates else ".int8.onnx")
    if not result.exists():
        model = onnx.load(path)
        del model.graph.value_info[:]  # the quantizer infers shapes again, and trips over the exporter's
        draft = result.with_suffix(".draft")
        quantize_dynamic(
            model,
            draft,
            op_types_to_quantize=["MatMul"],
            per_channel=True,
            reduce_range=saturates,
            weight_type=QuantType.QInt8,
            nodes_to_exclude=_searches(model.graph.node),
        )
        draft.rename(result)
    return result


def _searches(nodes: Sequence) -> list[str]:
    """Name the products whose results reach an argmin or an argmax with no other product between."""
    wanted, names = set(), []
    for node in reversed(nodes):
        if node.op_type in ("ArgMin", "ArgMax") or wanted.intersection(node.output):
            if node.op_type in ("MatMul", "Gemm", "Conv"):
                names.append(node.name)
            else:
                wanted.update(node.input)
    return names


def openvino(path: Path, *, precision: str = "f32") -> Graph:
    """Compile for one request on all threads. Left to itself, it takes bfloat16 where the CPU has that."""
    from openvino import Core

    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": precision,
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "ENABLE_HYPER_THREADING": True,
    }
    request = Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda inputs: request.infer(list(inputs), share_inputs=True).to_tuple()


RUNTIMES: dict[str, Runtime] = {"ONNX Runtime": onnx_runtime, "OpenVINO": openvino}
REDUCED_RUNTIMES: dict[str, Runtime] = {
    "ONNX Runtime, int8": partial(onnx_runtime, int8=True),
    "OpenVINO, bfloat16": partial(openvino, precision="bf16"),
}


def compiled_peers(case: Case, runtimes: dict[str, Runtime] = RUNTIMES) -> dict[str, Peer]:
    peer = case.exported
    able = [name for name in runtimes if peer and not name.startswith(peer.fails_in)]
    return {name: partial(Compiled, runtimes[name], peer) for name in able}
