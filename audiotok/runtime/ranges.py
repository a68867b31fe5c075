"""Decoding a stretch of a recording from the frames around it alone."""

import math
from collections.abc import Iterator
from itertools import accumulate

from audiotok.audio.blocks import Array, Block
from audiotok.nn.layers.attention import SlidingAttention
from audiotok.nn.layers.framing import Framer, PerWindow
from audiotok.nn.layers.recurrent import Recurrent
from audiotok.nn.layers.whole_clip import WholeClip
from audiotok.runtime.decode_plan import DecodePlan
from audiotok.runtime.runner import Runner, Task
from audiotok.runtime.whole_clips import covering_frames

# Context at which what is left out is far more than 60 dB down. For Mimi, 30 s of attention give 68 dB, 60 s 97.
_ATTENTION_SECONDS = 60
_RECURRENT_SECONDS = 20
_CONVOLUTION_SECONDS = 2
_CONVOLUTION_FRAMES = 64
_RESAMPLER_SECONDS = 0.25


def decode_range(runner: Runner, plan: DecodePlan, codes: Array, sample_rate: int, wanted: range) -> Iterator[Block]:
    """Return the work that gives these samples of the whole decode."""
    spec = runner.spec
    start = wanted.start / sample_rate - _RESAMPLER_SECONDS
    end = wanted.stop / sample_rate + _RESAMPLER_SECONDS
    if segments := plan.segments:
        first = max(0, math.floor((start * spec.sample_rate - segments.length) / segments.stride))
        last = math.ceil(end * spec.sample_rate / segments.stride)
        borders = list(accumulate(plan.segment_frames[:last], initial=0))
        frames = slice(borders[min(first, len(borders) - 2)], borders[-1])
        first = borders.index(frames.start)
    elif len(wanted) == plan.samples(sample_rate):
        frames = slice(None)
        first = 0
    else:
        start_frame = min(math.floor(start * spec.frame_rate), codes.shape[-1] - 1)
        frames = _with_context(runner, start_frame, math.ceil(end * spec.frame_rate))
        first = frames.start
    return plan.pipeline(runner, Task("codes", "audio"), sample_rate, first, wanted).run([codes[..., frames]])


def _with_context(runner: Runner, start: int, end: int) -> slice:
    """Widen a run of frames by what the decoder's layers reach. No layer has fewer rows than there are frames."""
    decoder = runner.codec.decoder
    if decoder.waits:
        return slice(0, None)
    if isinstance(decoder, WholeClip):
        return covering_frames(runner.spec, start, end)
    layers = list(decoder.walk())
    if windows := [layer for layer in layers if isinstance(layer, PerWindow)]:
        hop = windows[0].hop
        return slice(max(0, start // hop * hop), end // hop * hop + windows[0].size)
    rate = runner.spec.frame_rate
    convolutions = sum(layer.size for layer in layers if isinstance(layer, Framer))
    after = min(convolutions, max(_CONVOLUTION_FRAMES, round(_CONVOLUTION_SECONDS * rate)))
    attention = sum(layer.window for layer in layers if isinstance(layer, SlidingAttention))
    before = after + min(attention, round(_ATTENTION_SECONDS * rate))
    if any(isinstance(layer, Recurrent) for layer in layers):
        before += round(_RECURRENT_SECONDS * rate)
    multiple = runner.spec.frame_multiple  # attention in blocks must have the blocks of a whole decode
    return slice(max(0, start - before) // multiple * multiple, -(-(end + after) // multiple) * multiple)
