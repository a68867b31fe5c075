"""Loaded models, in seconds of audio a second."""

from collections.abc import Iterator

from audiotok import Tokenizer
from benchmarks.arithmetic import operations
from benchmarks.clips import recording
from benchmarks.contender import Audiotok, Case
from benchmarks.setting import Setting
from benchmarks.turns import DIRECTIONS, Turns, spread, take_turns
from benchmarks.worker import megabytes, workers

COLUMNS = ["model", "audio", "contender", "encode", "decode", "lead", "same tokens", "peak MB", "share of peak"]
_OFF_THE_GRID = 1.03  # so that no length is a whole number of blocks or segments


def rows(setting: Setting) -> Iterator[list[str]]:
    for name, case, model in setting.cases():
        yield from ([name, *row] for row in _model_rows(setting, case, model))


def _model_rows(setting: Setting, case: Case, model: str) -> Iterator[list[str]]:
    spec, earlier = Tokenizer.load(model, "cpu").spec, list[tuple[float, Turns]]()
    with workers({"audiotok": Audiotok, **case.peers}, model, case.codebooks) as contenders:
        for length in sorted(each for each in setting.seconds if each <= case.longest_seconds):
            # Whole frames, since implementations differ on a partial one.
            seconds = max(1, round(_OFF_THE_GRID * length * spec.frame_rate)) / spec.frame_rate
            needs = {who: _foreseen_megabytes(who, seconds, earlier) for who in contenders.keys() - {"audiotok"}}
            free = 0.8 * megabytes("/proc/meminfo", "MemAvailable")
            fitting = {who: worker for who, worker in contenders.items() if needs.get(who, 0) < free}
            waveform = recording(setting.audio, spec.sample_rate, seconds)
            turns, label = take_turns(fitting, waveform, setting.repeats), f"{length:g} s"
            earlier.append((seconds, turns))
            for who in contenders:
                if who not in fitting:
                    yield [label, who, "not run", "", "", "", f"about {round(needs[who], -3):.0f}", ""]
                    continue
                speeds = [spread([seconds / each for each in turns.seconds[who, way]]) for way in DIRECTIONS]
                memory = f"{turns.megabytes[who]:.0f}"
                if who == "audiotok":
                    yield [label, who, *speeds, "", "", memory, _share(turns, model, case, len(waveform))]
                else:
                    same = turns.agreement(who, "audiotok") if case.same_model else ""
                    yield [label, who, *speeds, turns.lead("audiotok", who), same, memory, ""]


def _foreseen_megabytes(who: str, seconds: float, earlier: list[tuple[float, Turns]]) -> float:
    """On the line through its last two lengths."""
    known = [(length, turns.megabytes[who]) for length, turns in earlier if who in turns.megabytes]
    if len(known) < 2:
        return 0
    (shorter, less), (longer, more) = known[-2:]
    return more + (more - less) / (longer - shorter) * (seconds - longer)


def _share(turns: Turns, model: str, case: Case, samples: int) -> str:
    counts, peak = operations(model, case.codebooks, samples), max(turns.matrix_peaks)
    shares = ", ".join(f"{counts[way] / turns.median('audiotok', way) / peak:.0%}" for way in DIRECTIONS)
    return f"{shares} of {peak / 1e9:.0f}"
