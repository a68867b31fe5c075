"""Whether tokens suit a model, and their codes in the form that it decodes."""

from audiotok.core import fsq
from audiotok.core.blocks import Array, resampled_length
from audiotok.core.codes import orient, validated
from audiotok.core.errors import AudiotokError
from audiotok.core.header import Header
from audiotok.core.limits import check_channels
from audiotok.core.spec import CodecSpec
from audiotok.core.tokens import Tokens


def model_codes(tokens: Tokens, spec: CodecSpec, codebooks: int | None, axes: str | None, repair: bool) -> Array:
    """Valid ids [lanes, K, T], in the model's own layout."""
    header, total = tokens.header, len(spec.codebook_sizes)
    if header:
        codes = _native(validated(tokens.codes, header.codebook_sizes, repair=repair), header, spec)
    else:
        codes = orient(tokens.codes, range(1 if spec.prefixes_decode else total, total + 1), axes)
    if codebooks is not None:
        spec.check_codebooks(codebooks)
        if codebooks > codes.shape[-2]:
            raise AudiotokError(f"holds {codes.shape[-2]} codebooks, fewer than the {codebooks} asked for")
        codes = codes[..., :codebooks, :]
    if not header:
        codes = validated(codes, spec.codebook_sizes[: codes.shape[-2]], repair=repair)
    codes = codes.reshape(-1, *codes.shape[-2:])
    check_channels(len(codes))
    return codes


def _native(codes: Array, header: Header, spec: CodecSpec) -> Array:
    sizes = header.codebook_sizes
    if header.fsq and spec.fsq:
        layout = fsq.parse_layout(header.fsq)
        native = fsq.leading(spec.fsq, len(fsq.digits(layout)))
        codes, sizes = codes if layout == native else fsq.regroup(codes, layout, native), fsq.sizes(native)
    if sizes != spec.codebook_sizes[: len(sizes)] or not spec.can_decode(len(sizes)):
        raise AudiotokError("its codebooks are not the model's")
    return codes


def segment_frames(tokens: Tokens, spec: CodecSpec) -> list[int]:
    """The frames of each segment, or of the whole recording, checked against the length that the header states."""
    frames, header = tokens.codes.shape[-1], tokens.header
    assert header
    samples = resampled_length(header.source.samples, header.source.sample_rate, spec.sample_rate)
    length, stride = (header.segments.length, header.segments.stride) if header.segments else (samples, samples)
    starts = range(0, samples, stride)[: frames + 1]  # a false header must not cost memory
    counts = [spec.frames(min(length, samples - start)) for start in starts]
    if sum(counts) != frames:
        raise AudiotokError(
            f"has {frames} frames, which do not match the length in its header; decode edited codes as a bare array"
        )
    return counts
