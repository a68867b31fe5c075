"""Every family at its tiny configs, with random weights."""

import pytest
import torch

from audiotok import Tokenizer
from audiotok.checkpoints.loading import load_model
from audiotok.runtime import network
from tests.helpers import (
    TINY,
    random_checkpoint,
    use_blocks_of,
)


@pytest.fixture(scope="module", params=TINY)
def checkpoint(request, tmp_path_factory):
    return random_checkpoint(tmp_path_factory.mktemp(request.param), TINY[request.param])


@pytest.fixture(scope="module")
def codec(checkpoint):
    return load_model(str(checkpoint), torch.device("cpu")).codec


@pytest.fixture
def tokenizer(checkpoint, monkeypatch):
    """With a short grid, so that a small input spans several blocks."""
    frame_seconds = 1 / Tokenizer.load(checkpoint, "cpu").frame_rate
    use_blocks_of(40 * frame_seconds, monkeypatch)
    monkeypatch.setattr(network, "HELD_SECONDS", 70 * frame_seconds)
    return Tokenizer.load(checkpoint, "cpu")
