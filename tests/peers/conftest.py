import os
from pathlib import Path

import pytest

from benchmarks.clips import SYNTHETIC


@pytest.fixture(scope="session")
def speech():
    """Real speech where AUDIOTOK_TEST_AUDIO names a folder that has some, and the synthetic clip otherwise."""
    folder = os.environ.get("AUDIOTOK_TEST_AUDIO")
    return Path(folder, "speech") if folder else SYNTHETIC
