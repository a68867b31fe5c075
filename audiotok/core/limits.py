"""Bounds on input, far above real use, so that a damaged or hostile file is refused before it costs anything."""

from audiotok.core.errors import AudiotokError

MIN_SAMPLE_RATE = 1_000
MAX_SAMPLE_RATE = 768_000
MAX_CHANNELS = 64
MAX_CODEBOOKS = 1_024
MAX_SEGMENT_SECONDS = 600
MAX_HEADER_BYTES = 1 << 20
MAX_TOKEN_FILE_BYTES = 1 << 32
MAX_JSON_BYTES = 1 << 28
MAX_LINE_CHARACTERS = 1 << 26
MAX_CONFIG_BYTES = 1 << 22
MAX_ARCHIVE_MEMBERS = 1_000
MAX_ARCHIVED_WEIGHT_BYTES = 1 << 34


def check_sample_rate(rate: int) -> None:
    if not MIN_SAMPLE_RATE <= rate <= MAX_SAMPLE_RATE:
        raise AudiotokError(f"a sample rate of {rate} Hz is outside {MIN_SAMPLE_RATE} to {MAX_SAMPLE_RATE} Hz")


def check_channels(channels: int) -> None:
    if not 1 <= channels <= MAX_CHANNELS:
        raise AudiotokError(f"has {channels} channels; from 1 to {MAX_CHANNELS} are supported")
