"""The benchmarks' compiled peers do the work of the torch peer that they were exported from."""

from pathlib import Path

import numpy as np
import pytest
import torch

from benchmarks.compiled import RUNTIMES, Compiled
from benchmarks.exports import FOLDER_VARIABLE
from benchmarks.mimi import Transformers
from tests.helpers import MIMI, speechlike

pytestmark = pytest.mark.peers


def test_both_runtimes_give_the_torch_peers_tokens_and_audio_from_one_export(monkeypatch):
    monkeypatch.setenv(FOLDER_VARIABLE, "exports")
    waveform = speechlike(13 * 1920)
    with torch.inference_mode():
        peer = Transformers(str(MIMI), 4)
        codes = peer.encode(waveform)
        audio = peer.decode(codes)
    assert len(np.unique(codes)) > 5
    exports = set()
    for runtime in RUNTIMES.values():
        compiled = Compiled(runtime, Transformers, str(MIMI), 4)
        compiled.prepare(waveform)
        np.testing.assert_array_equal(compiled.encode(waveform), codes)
        np.testing.assert_allclose(compiled.decode(codes), audio, atol=1e-4 * np.abs(audio).max())
        exports |= {(path, path.stat().st_mtime_ns) for path in Path("exports").glob("*/encode.onnx")}
    assert len(exports) == 1
