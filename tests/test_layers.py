"""The shared layers against torch's own, whole and in random blocks, on both kinds of kernel."""

import itertools
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch.nn import functional

from audiotok.nn.kernels import conv1d, elementwise, onednn, toom_cook, tuned
from audiotok.nn.kernels.backend import Conv2dShape
from audiotok.nn.kernels.tuned import TunedBackend
from audiotok.nn.layers.activations import Gelu
from audiotok.nn.layers.attention import Heads, Rotary, SlidingAttention
from audiotok.nn.layers.conv import Conv, ConvTranspose
from audiotok.nn.layers.conv2d import FramedConv2d
from audiotok.nn.layers.framing import Trim
from audiotok.nn.layers.linear import Linear
from audiotok.nn.layers.padding import Padding, symmetric
from audiotok.nn.layers.spectral import Istft, Stft
from audiotok.nn.layers.tiles import Stage, Tiled
from audiotok.nn.multipass.layers import GroupNorm
from audiotok.nn.state import State
from audiotok.nn.stream import Chain, Residual
from audiotok.nn.weights import Weights
from tests.helpers import PLAIN, TUNED, in_one_call, in_random_blocks

needs_tuned = pytest.mark.skipif(not onednn.tuned_kernels_work(), reason="this CPU runs the plain kernels")


@pytest.fixture(autouse=True)
def inference():
    torch.manual_seed(0)
    with torch.inference_mode():
        yield


def assert_streams_to(layer, x, expected, seed=0):
    for backend in {PLAIN, TUNED}:
        torch.testing.assert_close(in_one_call(layer, x, backend), expected, atol=2e-5, rtol=1e-4)
        torch.testing.assert_close(in_random_blocks(layer, x, backend, seed), expected, atol=2e-5, rtol=1e-4)


@pytest.fixture(params=[0, 10**9], ids=["products", "direct"])
def either_form(request, monkeypatch):
    monkeypatch.setattr(conv1d, "_WIDE", request.param)


@pytest.mark.usefixtures("either_form")
@pytest.mark.parametrize("seed", range(60))
def test_conv(seed):
    random = np.random.default_rng(seed)
    stride, groups = int(random.integers(1, 5)), int(random.choice([1, 1, 2]))
    kernel, dilation = stride + int(random.integers(1, 5)), 1 if stride > 1 else int(random.integers(1, 4))
    outputs, mode = 4, str(random.choice(["zeros", "reflect", "replicate"]))
    left, right, whole = int(random.integers(6)), int(random.integers(6)), bool(random.integers(2))
    weights, x = Weights(), torch.randn(2, int(random.integers(14, 60)), 6)
    padding = Padding(left, right, mode, whole)
    layer = Conv(weights, 6, outputs, kernel, padding, stride=stride, dilation=dilation, groups=groups)
    weight, bias = weights.taken["weight"], weights.taken["bias"].normal_()
    padded = functional.pad(x.mT, (left, right + whole * (-x.shape[1] % stride)), mode.replace("zeros", "constant"))
    assert_streams_to(layer, x, functional.conv1d(padded, weight, bias, stride, 0, dilation, groups).mT, seed)


@pytest.mark.usefixtures("either_form")
@pytest.mark.parametrize("seed", range(40))
def test_transposed_conv(seed):
    random = np.random.default_rng(seed)
    stride, groups = int(random.integers(1, 6)), int(random.choice([1, 2, 4]))
    kernel = stride + int(random.integers(0, 7))
    left, right = (int(random.integers(kernel - stride + 1)) for _ in range(2))
    weights, x = Weights(), torch.randn(2, int(random.integers(8, 30)), 8)
    layer = ConvTranspose(weights, 8, 4, kernel, stride, (left, right), groups=groups)
    full = functional.conv_transpose1d(
        x.mT, weights.taken["weight"], weights.taken["bias"].normal_(), stride, 0, 0, groups
    )
    assert_streams_to(layer, x, full.mT[:, left : full.shape[2] - right], seed)


@pytest.mark.parametrize("window", [1, 5, 70, 1000])
def test_attention_equals_a_dense_band(window):
    weights, x = Weights(), torch.randn(1, 150, 16)
    layer = SlidingAttention(Linear(weights, 16, 48), Heads(2, 2, 8), window, Rotary(100.0))
    query, key, value = (x @ weights.taken["weight"].T).view(150, 3, 2, 8).permute(1, 2, 0, 3)
    turns = torch.polar(torch.ones(150, 4), torch.arange(150)[:, None] * 100 ** (-torch.arange(4) / 4))
    query, key = (torch.complex(each[..., :4], each[..., 4:]) * turns for each in (query, key))
    age = torch.arange(150)[:, None] - torch.arange(150)
    scores = ((query @ key.conj().mT).real / 8**0.5).masked_fill((age < 0) | (age >= window), -torch.inf)
    assert_streams_to(layer, x, (scores.softmax(-1) @ value).transpose(0, 1).reshape(1, 150, 16))


@pytest.mark.parametrize(("size", "hop"), [(16, 4), (16, 8), (20, 6)])
def test_stft_and_its_inverse(size, hop):
    window, x = torch.hann_window(size), torch.randn(2, 30 * hop, 1)
    spectra = torch.stft(x[..., 0], size, hop, window=window, return_complex=True).mT
    assert_streams_to(Stft(window, hop, symmetric(size // 2, "reflect")), x, spectra)
    assert_streams_to(Istft(window, hop, size // 2), spectra, x)


def test_a_skip_waits_for_its_branch_through_tiles(monkeypatch):
    weights, x = Weights(), torch.randn(1, 500, 4)
    stages = [Stage(4, Residual(Conv(weights / i, 4, 4, 7, symmetric(9), dilation=3))) for i in range(3)]
    for stage, rows in zip(stages, (7, 120, 33), strict=True):
        stage._width = rows
    monkeypatch.setattr(TUNED, "tile_rows", lambda width, bins: width)
    expected = x.mT
    for i in range(3):
        expected = expected + functional.conv1d(expected, weights.taken[f"{i}.weight"], padding=9, dilation=3)
    assert_streams_to(Tiled(*stages), x, expected.mT)
    assert_streams_to(Chain(*stages), x, expected.mT)


@needs_tuned
@pytest.mark.parametrize(
    ("decodes", "avx512", "rows", "packs"),
    [(True, False, 400, False), (True, False, 399, True), (True, True, 400, True), (False, False, 400, True)],
)
def test_only_a_decoders_largest_products_go_unpacked(monkeypatch, decodes, avx512, rows, packs):
    packed = []
    monkeypatch.setattr(tuned, "has_avx512", lambda: avx512)
    monkeypatch.setattr(tuned, "PackedLinear", lambda *operands: packed.append(1) or onednn.PackedLinear(*operands))
    weights, x = Weights(), torch.randn(1, rows, 512)
    layer = Linear(weights, 512, 1024)
    expected = functional.linear(x, weights.taken["weight"], weights.taken["bias"].normal_())
    torch.testing.assert_close(in_one_call(layer, x, TunedBackend(decodes=decodes)), expected)
    assert bool(packed) == packs


@needs_tuned
@pytest.mark.parametrize("seed", range(80))
def test_toom_cook_equals_a_direct_convolution(monkeypatch, seed):
    random = np.random.default_rng(seed)
    taps, dilation, points = int(random.integers(2, 13)), int(random.integers(1, 6)), int(random.integers(4, 11))
    forms = toom_cook.forms(taps, points)
    monkeypatch.setattr(toom_cook, "best_form", lambda *_: forms[random.integers(len(forms))])
    monkeypatch.setattr(conv1d, "_GROUPED", seed % 2 * 10**9)
    weights, x = Weights(), torch.randn(2, (taps - 1) * dilation + int(random.integers(1, 70)), 6)
    layer = Conv(weights, 6, 5, taps, dilation=dilation)
    expected = functional.conv1d(x.mT, weights.taken["weight"], weights.taken["bias"].normal_(), dilation=dilation).mT
    torch.testing.assert_close(in_one_call(layer, x, TunedBackend(points=points)), expected, atol=1e-4, rtol=0)


ELUS = [elementwise.elu_by_exp, elementwise.elu_by_exp2]


@pytest.mark.parametrize("elu", ELUS)
def test_tuned_elu_gives_the_same_bits_wherever_a_value_lies(elu):
    x = torch.randn(200_003) * 3
    whole = elu(x, None)
    for threads in (1, 2, 3, 7):
        torch.set_num_threads(threads)
        for part in slice(threads, None), slice(threads, 50):
            assert torch.equal(elu(x[part], torch.empty_like(x[part])), whole[part])


@pytest.mark.parametrize("elu", ELUS)
def test_tuned_elu_is_torchs(elu):
    x = torch.cat([torch.randn(5000) * 4, torch.tensor([0, 1e-9, -1e-9, 200, -200, 1e30])])
    torch.testing.assert_close(elu(x, None), functional.elu(x), atol=2e-7, rtol=0)


def test_the_squared_sine_from_products_is_as_exact_as_its_angle():
    x = torch.cat([torch.randn(20_000, 4) * 5, torch.randn(2000, 4) / 1e4, torch.zeros(1, 4)])
    frequencies = torch.tensor([1e-5, -0.3, 1, 40])
    angles = x.double() * frequencies
    errors = (elementwise.squared_sine(x, frequencies, None) - angles.sin().square()).abs()
    assert (errors <= 7e-7 * torch.minimum(angles.square(), angles.abs())).all()


def test_the_squared_sine_gives_the_same_bits_wherever_a_value_lies():
    x, frequencies = torch.randn(30_011, 7) * 3, torch.rand(7) * 4
    whole = elementwise.squared_sine(x, frequencies, None)
    for threads in (1, 2, 3, 7):
        torch.set_num_threads(threads)
        assert torch.equal(elementwise.squared_sine(x[threads:], frequencies, None), whole[threads:])
    assert torch.equal(
        torch.cat([elementwise.squared_sine(row, frequencies, None) for row in x[:99, None]]), whole[:99]
    )


@needs_tuned
def test_the_packed_lstm_is_torchs_on_any_batch_and_length():
    reference = torch.nn.LSTM(64, 64, 2, batch_first=True).requires_grad_(False)
    lstm = onednn.PackedLstm(lambda: list(reference.parameters()))
    for batch, rows in (1, 9), (3, 300), (1, 700), (40, 12):
        x, hidden = torch.randn(batch, rows, 64), tuple(torch.randn(2, 2, batch, 64))
        expected, states = reference(x, hidden)
        with torch.inference_mode():
            torch.testing.assert_close(list(lstm(x, hidden)), [expected, *states])


def test_in_bfloat16_a_convolutions_taps_share_one_cast(monkeypatch):
    """oneDNN is stood in for, since few CPUs have its bfloat16."""
    product = SimpleNamespace(
        default=Mock(side_effect=lambda x, weight, bias, *_: functional.linear(x, weight, bias)),
        binary=Mock(side_effect=lambda x, addend, weight, bias, _: functional.linear(x, weight, bias) + addend),
    )
    operators = SimpleNamespace(_reorder_linear_weight=lambda weight, rows: weight, _linear_pointwise=product)
    monkeypatch.setattr(onednn, "_onednn", operators)
    weights, x = Weights(), torch.randn(1, 40, 256)
    layer = Conv(weights, 256, 256, 3)
    expected = functional.conv1d(x.mT, weights.taken["weight"], weights.taken["bias"].normal_()).mT
    torch.testing.assert_close(in_one_call(layer, x, TunedBackend(torch.bfloat16)), expected, atol=0.04, rtol=0)
    rows = [call.args[0] for call in product.default.call_args_list + product.binary.call_args_list]
    assert [each.dtype for each in rows] == [torch.bfloat16] * 3
    assert len({each.untyped_storage().data_ptr() for each in rows}) == 1


@needs_tuned
def test_tuned_kernels_give_the_same_bits_on_any_number_of_threads():
    weights, x = Weights(), torch.randn(1, 4801, 64)
    narrow, wide = Conv(weights / 0, 64, 128, 8, stride=4), Conv(weights / 1, 128, 256, 16, stride=8)
    results = []
    for threads in (1, 2, 3, 7):
        torch.set_num_threads(threads)
        results.append(TUNED.rfft(in_one_call(Chain(narrow, wide), TUNED.elu(x), TUNED)))
    assert all(torch.equal(*pair) for pair in itertools.pairwise(results))


@needs_tuned
@pytest.mark.parametrize("seed", range(30))
def test_each_way_to_convolve_a_plane_equals_torchs(seed):
    random = np.random.default_rng(seed)
    taps, hop, dilation = int(random.choice([1, 2, 3, 7])), *(int(random.choice([1, 1, 1, 2])) for _ in range(2))
    stride, bins, outputs = int(random.choice([1, 1, 4])), int(random.choice([12, 60])), int(random.choice([3, 64]))
    weight, bias = torch.randn(outputs, 48, taps, 2 * stride + (stride == 1)) / 20, torch.randn(outputs)
    image = torch.randn(1, int(random.integers(13, 40)), bins, 48)
    layer = FramedConv2d(
        Chain(),
        lambda: (weight, bias),
        Conv2dShape(outputs, 48, tuple(weight.shape[2:]), (hop, stride), dilation),
        bins,
    )
    expected = functional.conv2d(image.permute(0, 3, 1, 2), weight, bias, (hop, stride), 0, (dilation, 1))
    actual = in_one_call(layer, image.flatten(2), TUNED)
    torch.testing.assert_close(actual, expected.permute(0, 2, 3, 1).flatten(2), atol=1e-4, rtol=0)


HEADS = {
    "gelu": lambda weights: Gelu(),
    "group norm": lambda weights: GroupNorm(weights, 6, 2),
    "a view, then gelu": lambda weights: Chain(Trim(0, 0), Chain(), Gelu()),
    "nothing": lambda weights: Chain(),
    "a product, then gelu": lambda weights: Chain(Linear(weights, 6, 6), Gelu()),
}


@pytest.mark.parametrize("head", HEADS)
def test_a_residual_branch_leaves_its_skip_alone(head):
    branch, x = HEADS[head](Weights()), torch.randn(1, 40, 6)
    before = x.clone()
    assert_streams_to(Residual(branch), x, x + branch(x, State(), True))
    assert torch.equal(x, before)
