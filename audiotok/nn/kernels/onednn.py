"""Products and convolutions on weights that oneDNN has packed. Only this file knows its operators."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache

import torch
from torch import Tensor

from audiotok.errors import log
from audiotok.nn.kernels.backend import Arrange, LazyWeight, Pair, channels_last

_onednn = torch.ops.mkldnn
_PACKED_FOR_ROWS = 256
_LSTM_MODE = 2
WEIGHT_LIMIT = 63  # for int8: without VNNI, pairs of products are summed in 16 bits, and larger ones would overflow


@cache
def tuned_kernels_work() -> bool:
    """Whether the tuned kernels run here. oneDNN's packed operators are private to torch, so they are tried first."""
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return False
    if not (work := _packed_operators_work()):
        log.warning(
            "the fast CPU kernels do not work with torch %s, so models run several times slower; "
            "install the release of torch that audiotok's README names",
            torch.__version__,
            extra={"once": True},
        )
    return work


def has_avx512() -> bool:
    """Whether oneDNN has vectors that torch's own products, on AMD, do not use."""
    return torch.backends.cpu.get_cpu_capability() == "AVX512"


@cache
def is_amd() -> bool:
    """Whether the CPU is AMD's, on which MKL, and so torch, has a slow sine and exp. An older torch does not say."""
    return hasattr(torch.cpu, "get_capabilities") and bool(torch.cpu.get_capabilities().get("sse4a"))


def _packed_operators_work() -> bool:
    try:
        with torch.inference_mode():
            convolution = PackedConvolution(lambda: (torch.ones(2, 2, 1, 1), None), (1, 1), (1, 1), 1)
            twos = convolution(torch.ones(1, 1, 3, 2))
            product = PackedLinear(torch.ones(2, 2), None)
            has_lstm = hasattr(_onednn, "_reorder_mkldnn_rnn_layer_weight")
            return has_lstm and bool((product(twos, product(twos)) == 8).all())
    except (AttributeError, RuntimeError, TypeError):
        return False


def _as(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x if x.dtype is dtype else x.to(dtype)  # quicker than `to` alone


class PackedLinear:
    """Computes `x @ weight.T + bias + addend` in `dtype`, and returns `result_dtype`."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        dtype: torch.dtype = torch.float32,
        result_dtype: torch.dtype = torch.float32,
    ) -> None:
        self._dtype = dtype
        self._result_dtype = result_dtype
        self._weight = _onednn._reorder_linear_weight(weight.to(dtype).contiguous(), _PACKED_FOR_ROWS)
        self._bias = None if bias is None else bias.to(dtype)
        self._product = _onednn._linear_pointwise.default

    def __call__(self, x: Tensor, addend: Tensor | None = None) -> Tensor:
        # One frame makes dozens of these calls, so `_as` is written out.
        x = (x if x.dtype is self._dtype else x.to(self._dtype)).contiguous()
        if addend is None:
            result = self._product(x, self._weight, self._bias, "none", [], "")
        else:
            addend = _as(addend, self._dtype).contiguous()
            result = _onednn._linear_pointwise.binary(x, addend, self._weight, self._bias, "add")
        return result if self._dtype is self._result_dtype else result.to(self._result_dtype)


class PackedIntegerProduct:
    """Computes `(x - 128) @ weight.T * scales` for uint8 rows and an int8 weight, and returns float32."""

    def __init__(self, weight: Tensor, scales: Tensor) -> None:
        packed = torch.ops.onednn.qlinear_prepack(weight.contiguous(), [_PACKED_FOR_ROWS, weight.shape[1]])
        self._weight = packed, scales, torch.zeros(len(scales), dtype=torch.int64)
        self._product = torch.ops.onednn.qlinear_pointwise.default

    def __call__(self, x: Tensor) -> Tensor:
        return self._product(x.contiguous(), 1.0, 128, *self._weight, None, 1.0, 0, torch.float32, "none", [], "")


class PackedConvolution:
    """Convolves [batch, height, width, channels] with a weight [out, in / groups, height, width], without padding."""

    def __init__(
        self, arrange: Arrange, stride: Pair, dilation: Pair, groups: int, dtype: torch.dtype = torch.float32
    ) -> None:
        self._operands = LazyWeight(lambda: channels_last(arrange(), dtype))
        self._geometry = stride, dilation, groups
        self._packed_for = lru_cache(maxsize=6)(self._pack)

    def __call__(self, x: Tensor) -> Tensor:
        image = x.contiguous().permute(0, 3, 1, 2)
        weight, bias = self._operands()
        packed = self._packed_for(image.shape, torch.get_num_threads())
        result = _onednn._convolution_pointwise.default(
            _as(image, weight.dtype), packed, bias, (0, 0), *self._geometry, "none", [], ""
        )
        return _as(result, torch.float32).permute(0, 2, 3, 1)

    def _pack(self, shape: torch.Size, threads: int) -> Tensor:
        # oneDNN picks a layout for each input shape and thread count, and is ten times slower on any other.
        return _onednn._reorder_convolution_weight(self._operands()[0], (0, 0), *self._geometry, shape)


class PackedLstm:
    """Runs an LSTM in float32 as torch does, but packs its weights once and not in each call.

    `tensors` gives four for each layer, in torch's order.
    """

    def __init__(self, tensors: Callable[[], list[Tensor]]) -> None:
        self._tensors = LazyWeight(tensors)
        self._packed_for = lru_cache(maxsize=2)(self._pack)

    def __call__(self, x: Tensor, hidden: Sequence[Tensor]) -> Sequence[Tensor]:
        options = False, (), _LSTM_MODE, x.shape[2], 1, True, False, False, False  # one layer, forwards, with biases
        rows = x.transpose(0, 1).contiguous()
        last_states = []
        for weights, *states in zip(self._packed_for(len(x), torch.get_num_threads()), *hidden, strict=True):
            rows, *last, _ = torch.ops.aten.mkldnn_rnn_layer.default(rows, *weights, *states, *options)
            last_states.append(torch.stack(last))
        return rows.transpose(0, 1), *torch.stack(last_states, dim=1)

    def _pack(self, batch: int, threads: int) -> list[list[Tensor]]:
        tensors = self._tensors()
        width = tensors[1].shape[1]
        options = width, False, True, False, [_PACKED_FOR_ROWS, batch, width]
        return [
            [*_onednn._reorder_mkldnn_rnn_layer_weight(*tensors[at : at + 2], *options), *tensors[at + 2 : at + 4]]
            for at in range(0, len(tensors), 4)
        ]
