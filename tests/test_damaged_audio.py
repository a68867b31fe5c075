"""Recordings whose headers or timestamps would give a wrong result without a word."""

import gzip
import hashlib
import io
import json
import os
import struct
import tarfile
import zipfile
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from audiotok import AudiotokError
from audiotok.audio import byte_sources, timeline
from audiotok.audio.blocks import join
from audiotok.audio.reader import read_audio
from audiotok.audio.spans import read_span
from audiotok.audio.stream import Span
from tests.helpers import SYNTHETIC, speechlike, write_wav
from tests.test_audio import CLEAN, muxed, read, saved, through_fifo

pytestmark = pytest.mark.usefixtures("tiny_default")
LONG = speechlike(160_000, 16000)


def chunk(name, body):
    return name + struct.pack("<I", len(body)) + body + bytes(len(body) % 2)


TITLE = chunk(b"LIST", b"INFO" + chunk(b"INAM", b"Take 1\0"))
TRAILERS = {
    "a title": TITLE,
    "a cut title": TITLE[:-5],
    "an unknown chunk": chunk(b"acid", bytes(range(131))),
    "several chunks": chunk(b"Zz_9", b"\xff" * 9) + TITLE,
    "a large cover": chunk(b"id3 ", np.random.default_rng(0).bytes(900_000)),
    "ID3v1": b"TAG" + b"Take".ljust(124, b"\0") + b"\xff",
    "ID3v2": b"ID3\3\0\0\0\0\0\x10" + b"\xfe" * 16,
    "APE": b"APETAGEX" + b"\xd0\7" * 30,
    "padding": bytes(2048),
    "text": b"Recorded on Monday\r\n",
}


def with_stale_header(samples, waveform=CLEAN, **options):
    """The file of `waveform`, under the header that it had after so many samples."""
    whole, early = saved(waveform, **options), saved(waveform[..., :samples], **options)
    header = len(saved(waveform[..., :0], **options))
    return early[:header] + whole[header:]


@pytest.mark.parametrize("samples", [2, 24000, 47900])
@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT", "ULAW"])
@pytest.mark.parametrize("format", ["WAV", "RF64", "W64", "AIFF", "CAF", "AU"])
def test_a_stale_header_loses_nothing(format, subtype, samples):
    stereo, options = np.stack([CLEAN, CLEAN[::-1]]), {"format": format, "subtype": subtype}
    expected = read(saved(stereo, **options))[0]
    assert expected.shape == stereo.shape
    np.testing.assert_array_equal(read(with_stale_header(samples, stereo, **options))[0], expected)


@pytest.mark.parametrize("seed", range(30))
def test_loud_and_8_bit_samples_are_not_taken_for_a_chunk(seed):
    random = np.random.default_rng(seed)
    subtype, low, high = [("PCM_U8", -0.4, -0.05), ("PCM_16", 0.5, 0.95)][seed % 2]
    waveform = random.uniform(low, high, 5000).astype(np.float32)
    assert read(with_stale_header(2 * int(random.integers(1, 2400)), waveform, subtype=subtype))[0].shape == (1, 5000)


@pytest.mark.parametrize("subtype", ["IMA_ADPCM", "MS_ADPCM"])
def test_a_stale_header_before_adpcm(subtype):
    data = bytearray(whole := saved(subtype=subtype))
    at = data.index(b"data") + 4
    data[at : at + 4] = struct.pack("<I", 4096)
    np.testing.assert_array_equal(read(data)[0], read(whole)[0])


def test_a_stale_header_before_mp3_frames_is_refused():
    data = bytearray(muxed("wav", "libmp3lame", 48000))
    data += data[(at := data.index(b"data") + 8) :] * 3
    assert at < 200
    with pytest.raises(AudiotokError, match="more audio than its header states"):
        read(data)


@pytest.mark.parametrize("retained", [1 << 16, 1 << 26])
def test_a_stale_header_on_a_pipe(monkeypatch, retained):
    monkeypatch.setattr(byte_sources, "_MAX_RETAINED_BYTES", retained)
    np.testing.assert_array_equal(through_fifo(with_stale_header(2000, LONG) + TITLE)[0], LONG)


@pytest.mark.parametrize("trailer", TRAILERS)
@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24"])
def test_metadata_after_the_data_is_not_sound(trailer, subtype):
    data = saved(CLEAN[:-1], subtype=subtype) + TRAILERS[trailer]  # an odd size is padded
    np.testing.assert_array_equal(read(data)[0][0], CLEAN[:-1])
    np.testing.assert_array_equal(through_fifo(data)[0], CLEAN[:-1])


@pytest.mark.parametrize("size", [0, 1000, 0x7FFF0000, 0xFFFFFFFF])
def test_tags_are_not_sound_whatever_length_the_header_states(size):
    data = saved()[:40] + struct.pack("<I", size) + saved()[44:] + TITLE + chunk(b"id3 ", b"ID3\3\0" * 5)
    np.testing.assert_array_equal(read(data)[0][0], CLEAN)


def test_joined_wavs_are_refused():
    with pytest.raises(AudiotokError, match="several files joined"):
        read(saved() * 2)


def recorded(container_format, codec, places, rate=16000, size=320):
    """`LONG` in packets of `size`. `places` maps the number of each packet that is kept to its timestamp."""
    buffer = io.BytesIO()
    with av.open(buffer, "w", format=container_format) as container:
        stream = container.add_stream(codec, rate=rate, layout="mono", format="s16")
        container.start_encoding()
        for number, pts in places.items():
            packet = av.Packet((LONG[number * size : (number + 1) * size] * 32768).astype("<i2").tobytes())
            packet.stream, packet.time_base, packet.pts, packet.dts = stream, Fraction(1, rate), pts, pts
            container.mux(packet)
    return buffer.getvalue()


@pytest.mark.parametrize("seed", range(12))
def test_dropped_packets_become_silence(caplog, seed):
    random = np.random.default_rng(seed)
    size = int(random.choice([160, 320, 1000, 1024]))
    kept = np.ones(len(LONG) // size, bool)
    for start in random.integers(1, len(kept) - 45, 4):
        kept[start : start + random.choice([1, 2, 30])] = False
    data = recorded("matroska", "pcm_s16le", {int(n): int(n) * size for n in np.flatnonzero(kept)}, size=size)
    np.testing.assert_array_equal(read(data)[0][0], LONG[: len(kept) * size] * kept.repeat(size))
    assert f"gaps, which became {(~kept).sum() * size / 16000:.2f} s of silence" in caplog.text


@pytest.mark.parametrize(("jitter", "drift"), [(250, 0), (0, 0.002), (100, -0.002)])
def test_jitter_and_drift_are_no_gaps(caplog, jitter, drift):
    late = np.random.default_rng(0).integers(jitter + 1, size=500)
    places = {n: round(n * 320 * (1 + drift) + late[n]) for n in range(500)}
    np.testing.assert_array_equal(read(recorded("matroska", "pcm_s16le", places))[0][0], LONG)
    assert not caplog.text


def test_a_clock_that_jumps_by_days_adds_no_silence_and_fails_later_clips(monkeypatch):
    Path("a.mka").write_bytes(recorded("matroska", "pcm_s16le", {n: n * 320 + (n > 99) * 10**10 for n in range(500)}))
    with read_audio("a.mka") as audio:
        assert join(audio.blocks).shape == (1, len(LONG))
    with pytest.raises(AudiotokError, match=r"damaged at 2\.00 s"):
        join(read_span("a.mka", Span(3, 1)).blocks)
    monkeypatch.setattr(timeline, "MAX_TOTAL_GAP_SECONDS", 5)
    with pytest.raises(AudiotokError, match="gaps over the limit"):
        read(recorded("matroska", "pcm_s16le", {n: n * 640 + n // 20 * 16000 for n in range(500)}))


def test_a_track_that_starts_late_keeps_the_videos_time():
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="matroska") as container:
        video = container.add_stream("mpeg4", rate=5, width=32, height=32)
        audio = container.add_stream("pcm_s16le", rate=16000, layout="mono")
        frame = av.AudioFrame.from_ndarray(LONG[None, :16000], format="flt", layout="mono")
        frame.sample_rate, frame.pts, frame.time_base = 16000, 8000, Fraction(1, 16000)
        container.mux(video.encode(av.VideoFrame(32, 32, "yuv420p")) + video.encode(None))
        container.mux(audio.encode(frame) + audio.encode(None))
    np.testing.assert_array_equal(read(buffer.getvalue())[0][0], np.pad(LONG[:16000], (8000, 0)))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(
    ("container", "codec", "has_timestamps"),
    [
        ("flac", "flac", True),
        ("ogg", "libopus", True),
        ("webm", "libopus", True),
        ("mp3", "libmp3lame", False),
        ("adts", "aac", False),
        ("ac3", "ac3", False),
    ],
)
def test_a_clip_after_damage_has_the_audio_of_its_time_or_fails(container, codec, has_timestamps, seed):
    random = np.random.default_rng(seed)
    whole = muxed(container, codec, 48000, speechlike(288_000))
    start, end = (int(share * len(whole)) for share in (random.uniform(0.25, 0.3), random.uniform(0.33, 0.4)))
    Path("whole").write_bytes(whole)
    Path("damaged").write_bytes(whole[:start] + bytes((end - start) * (seed % 2)) + whole[end:])

    def clip(path, start):
        return join(read_span(path, Span(start, 1)).blocks)

    np.testing.assert_array_equal(clip("damaged", 0.5), clip("whole", 0.5))
    if has_timestamps:
        np.testing.assert_allclose(clip("damaged", 10), clip("whole", 10), atol=0.01)
    else:
        with pytest.raises(AudiotokError, match=r"the time of what follows cannot be known|cannot be read as audio"):
            clip("damaged", 10)


@pytest.mark.parametrize("seed", range(20))
def test_a_damaged_flac_holds_only_right_samples_and_silence(caplog, seed):
    random, data = np.random.default_rng(seed), bytearray(saved(LONG, format="FLAC"))
    start, size = int(random.integers(20_000, len(data) - 60_000)), int(random.choice([1, 300, 20_000]))
    data[start : start + size] = random.bytes(size)
    (waveform,), _ = read(data)
    np.testing.assert_array_equal(waveform, np.where(waveform == 0, 0, LONG))
    assert "of silence" in caplog.text


def test_tags_between_joined_mp3s_do_not_fail_later_clips():
    Path("a.mp3").write_bytes(muxed("mp3", "libmp3lame", 48000) * 2)
    assert join(read_span("a.mp3", Span(3, 0.5)).blocks).shape == (1, 24000)


@pytest.mark.parametrize(
    ("container", "codec", "options"), [("adts", "aac", {}), ("mp3", "libmp3lame", {"write_xing": "0"})]
)
def test_an_estimated_length_gives_no_warning(caplog, container, codec, options):
    quiet_at_first = np.append(np.zeros(96_000, np.float32), CLEAN)
    variable = {"flags": "+qscale", "global_quality": "472"} if container == "mp3" else {}
    data = muxed(container, codec, 48000, quiet_at_first, options, variable)
    with av.open(io.BytesIO(data)) as opened:
        assert opened.duration / av.time_base > 6.5
    assert read(data)[0].shape[1] / 48000 == pytest.approx(6, abs=0.1)
    assert not caplog.text


def test_a_speex_file_reads_on_past_a_bad_packet(caplog):
    """FFmpeg's Speex decoder reports one with another code than most."""
    with av.open(SYNTHETIC.with_name("synthetic-speech.spx")) as source, av.open("bad.ogg", "w") as copy:
        stream = copy.add_stream_from_template(source.streams.audio[0])
        for number, packet in enumerate(each for each in source.demux() if each.size):
            if number == 20:
                packet.update(b"\xf0" * packet.size)
            packet.stream = stream
            copy.mux(packet)
    with read_audio("bad.ogg") as audio:
        assert join(audio.blocks).shape == (1, pytest.approx(16000, abs=320))
    assert "damaged" in caplog.text


@pytest.mark.parametrize("span", [None, Span(0, 1)])
def test_a_file_that_grows_while_it_is_read_fails(span):
    Path("in.wav").write_bytes(data := saved(LONG))
    with read_audio("in.wav") as whole:
        audio = read_span("in.wav", span) if span else whole
        join(audio.blocks)
        with open("in.wav", "ab") as file:
            file.write(b"\1\2" * 500)
        with pytest.raises(AudiotokError, match="changed while it was being read"):
            audio.digest()
    Path("in.wav").write_bytes(data)
    with read_audio("in.wav") as audio:
        join(audio.blocks)
        assert audio.digest() == hashlib.sha256(data).hexdigest()


def archived(kind):
    buffer, clip = io.BytesIO(), muxed("mp3", "libmp3lame", 48000)
    if kind == "zip":
        with zipfile.ZipFile(buffer, "w") as archive:
            archive.writestr("a.mp3", clip)
    else:
        with tarfile.open(fileobj=buffer, mode="w") as archive:
            member = tarfile.TarInfo("a.mp3")
            member.size = len(clip)
            archive.addfile(member, io.BytesIO(clip))
    return buffer.getvalue()


def sphere(coding):
    fields = f"sample_rate -i 8000\nchannel_count -i 1\nsample_n_bytes -i 1\nsample_coding -s{len(coding)} {coding}\n"
    return f"NIST_1A\n   1024\n{fields}end_head\n".encode().ljust(1024) + bytes(range(256)) * 20


def raw(scale):
    return (CLEAN * scale).astype("<i2").tobytes()


@pytest.mark.parametrize(
    ("name", "data", "words"),
    [
        ("a.mp3", archived("tar"), "tar archive"),
        ("a.zip", archived("zip"), "zip archive"),
        ("a.wav.gz", gzip.compress(saved()), "gzip"),
        ("a.wav", b"PAR1" + bytes(100), "Parquet"),
        ("a.wav", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("a.sph", sphere("ulaw,embedded-shorten-v2.00"), "sph2pipe"),
        ("a.sph", sphere("pcm,embedded-shorten-v2.00"), "sph2pipe"),
        ("a.raw", raw(32768), "raw PCM"),
        ("a.pcm", raw(100), "raw PCM"),
        ("a.sw", raw(32768), "raw PCM"),
        ("a.pcm", np.abs(CLEAN * 9).astype("<i2").repeat(2).tobytes(), "raw PCM"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_readable_audio_is_named(fails, name, data, words):
    Path(name).write_bytes(data)
    fails("encode", name, "a.tok").refused(name, words)
    assert os.listdir() == [name]


def test_a_failure_is_in_the_report_and_costs_only_its_file(fails):
    write_wav("in/good.wav", CLEAN)
    write_wav("in/inverted.wav", np.stack([CLEAN, -CLEAN]))
    assert fails("encode", "in", "out").status == 1
    assert sorted(os.listdir("out")) == ["audiotok-report.jsonl", "good.tok"]
    assert "cancel" in json.loads(Path("out/audiotok-report.jsonl").read_text())["error"]
