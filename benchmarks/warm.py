"""Loaded models, in seconds of audio a second."""

from collections.abc import Iterator

from audiotok import Tokenizer
from benchmarks.arithmetic import operations
from benchmarks.clips import recording
from benchmarks.compiled import LONGEST_SECONDS, compiled_peers
from benchmarks.contender import Audiotok, Case
from benchmarks.results import DIRECTIONS, OURS, Row, figures
from benchmarks.setting import Setting
from benchmarks.turns import Turns, take_turns
from benchmarks.worker import megabytes, workers

_OFF_THE_GRID = 1.03  # so that no length is a whole number of blocks or segments


def rows(setting: Setting) -> Iterator[Row]:
    for name, case, model in setting.cases():
        yield from ({"model": name, **row} for row in _model_rows(setting, case, model))


def _model_rows(setting: Setting, case: Case, model: str) -> Iterator[Row]:
    spec, earlier = Tokenizer.load(model, "cpu").spec, list[tuple[float, Turns]]()
    compiled = compiled_peers(case)
    with workers({OURS: Audiotok, **setting.chosen(case.peers | compiled)}, model, case.codebooks) as contenders:
        for length in sorted(each for each in setting.seconds if each <= case.longest_seconds):
            # Whole frames, since implementations differ on a partial one.
            seconds = max(1, round(_OFF_THE_GRID * length * spec.frame_rate)) / spec.frame_rate
            able = [who for who in contenders if who not in compiled or length <= LONGEST_SECONDS]
            needs = {who: _foreseen_megabytes(who, seconds, earlier) for who in able if who != OURS}
            free = 0.8 * megabytes("/proc/meminfo", "MemAvailable")
            fitting = {who: contenders[who] for who in able if needs.get(who, 0) < free}
            waveform = recording(setting.audio, spec.sample_rate, seconds)
            turns = take_turns(fitting, waveform, setting.repeats)
            earlier.append((seconds, turns))
            for who in able:
                row = {"length": length, "contender": who}
                if who not in fitting:
                    yield row | {"would_need_megabytes": round(needs[who], -3)}
                    continue
                row |= turns.speeds(who, seconds) | {"megabytes": round(turns.megabytes[who])}
                yield row | (_share(turns, model, case, len(waveform)) if who == OURS else _lead(turns, case, who))


def _foreseen_megabytes(who: str, seconds: float, earlier: list[tuple[float, Turns]]) -> float:
    """On the line through its last two lengths."""
    known = [(length, turns.megabytes[who]) for length, turns in earlier if who in turns.megabytes]
    if len(known) < 2:
        return 0
    (shorter, less), (longer, more) = known[-2:]
    return more + (more - less) / (longer - shorter) * (seconds - longer)


def _share(turns: Turns, model: str, case: Case, samples: int) -> Row:
    counts, peak = operations(model, case.codebooks, samples), max(turns.matrix_peaks)
    shares = figures(counts[way] / turns.median(OURS, way) / peak for way in DIRECTIONS)
    return {"share_of_peak": shares, "peak_gflops": round(peak / 1e9)}


def _lead(turns: Turns, case: Case, peer: str) -> Row:
    same = {"same_tokens": turns.agreement(peer, OURS)} if case.same_model else {}
    return {"lead": turns.lead(OURS, peer), **same}
