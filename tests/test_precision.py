"""The opt-in reduced precisions."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from audiotok import Tokenizer, Tokens, UsageError
from audiotok.nn.kernels import int8
from audiotok.nn.kernels.backend import Conv1dShape
from audiotok.nn.kernels.onednn import tuned_kernels_work
from audiotok.runtime import devices
from tests.helpers import PLAIN, SYNTHETIC, needs_bfloat16, read_wav, write_corpus

needs_int8 = pytest.mark.skipif(not tuned_kernels_work(), reason="this CPU runs the plain kernels")
each_precision = pytest.mark.parametrize(
    "precision", [pytest.param("bfloat16", marks=needs_bfloat16), pytest.param("int8", marks=needs_int8)]
)


@each_precision
def test_the_token_file_records_it_and_decodes_anywhere(cli, clip, precision):
    option = "--precision", precision, "--device", "cpu"
    cli("encode", clip, "exact.tok")
    cli("encode", clip, "reduced.tok", *option)
    assert [Tokens.load(name).header.precision for name in ("exact.tok", "reduced.tok")] == ["float32", precision]
    assert Tokens.load("reduced.tok").header.to_json()["format"] == (2 if precision == "int8" else 1)
    assert precision in cli("info", "reduced.tok").out
    cli("decode", "reduced.tok", "exact.wav")
    cli("decode", "reduced.tok", "reduced.wav", *option)
    exact, reduced = (read_wav(name)[0] for name in ("exact.wav", "reduced.wav"))
    assert 0 < (exact - reduced).std() < 0.03 * exact.std()


@each_precision
def test_tokens_of_one_precision_are_never_taken_as_done_for_the_other(cli, fails, precision):
    option = "--precision", precision, "--device", "cpu"
    write_corpus("clips", 2)
    cli("encode", "clips", "tokens", *option)
    assert cli("encode", "clips", "tokens", "--json", *option).json["skipped"] == 2
    assert fails("encode", "clips", "tokens", "--json").json["failed"] == 2


@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
def test_it_is_refused_where_it_would_be_slower(fails, clip, monkeypatch, precision):
    monkeypatch.setattr(devices, "has_fast_bfloat16", lambda device: False)
    monkeypatch.setenv("AUDIOTOK_KERNELS", "plain")
    outcome = fails("encode", clip, "out.tok", "--device", "cpu", "--precision", precision)
    outcome.refused("no faster", "--precision", status=2)


def test_an_unknown_precision_is_refused():
    with pytest.raises(UsageError, match="float32, bfloat16, int8"):
        Tokenizer.load("compact", precision="half")


@needs_int8
def test_int8_gives_the_same_bits_on_any_number_of_threads():
    results = set()
    for threads in (1, 2, 3):
        torch.set_num_threads(threads)
        results.add(Tokenizer.load("compact", "cpu", precision="int8").embed(SYNTHETIC).tobytes())
    assert len(results) == 1


@needs_int8
@torch.inference_mode()
def test_int8_sums_do_not_overflow_at_the_largest_values():
    weight, x = torch.ones(256, 4096), torch.tensor([[1.0], [-1.0], [0.0]]).expand(3, 4096)
    torch.testing.assert_close(int8.Int8Linear(weight, None)(x), functional.linear(x, weight))


@needs_int8
@pytest.mark.parametrize("seed", range(6))
@torch.inference_mode()
def test_an_int8_convolution_is_near_the_exact_one_at_any_level(seed):
    random = np.random.default_rng(seed)
    torch.manual_seed(seed)
    stride, taps = (int(each) for each in random.integers(1, 4, 2))
    dilation = int(random.integers(1, 4)) if stride == 1 else 1
    shape = Conv1dShape(272, 259, taps * stride, stride, dilation)
    weight, bias = torch.randn(272, 259, shape.kernel), 1e-4 * torch.randn(272)
    x = torch.randn(3, 17 * stride, 259) * torch.tensor([1e-4, 1, 1e4])[:, None, None]
    backends = int8.Int8Backend(0, convolutions=True), PLAIN
    rounded, exact = (backend.conv1d(lambda: (weight, bias), shape)(x, False) for backend in backends)
    errors = (rounded - exact).norm(dim=(1, 2)) / exact.norm(dim=(1, 2))
    assert errors.min() > 1e-3 and errors.max() < 0.03
