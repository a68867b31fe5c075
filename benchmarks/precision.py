"""Reduced precisions against audiotok in float32, on 10 s."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from audiotok import Tokenizer
from benchmarks.clips import recording
from benchmarks.compiled import REDUCED_RUNTIMES, compiled_peers
from benchmarks.contender import Audiotok, Case, Peer, offered_precisions
from benchmarks.results import OURS, Row, figures
from benchmarks.setting import Setting
from benchmarks.turns import Turns, take_turns
from benchmarks.worker import Worker, workers

_SECONDS = 10


def rows(setting: Setting) -> Iterator[Row]:
    for name, case, model in setting.cases(lambda case: case.longest_seconds > 60):
        if not (reduced := _reduced(setting, case, model)):
            continue
        waveform = recording(setting.audio, Tokenizer.load(model, "cpu").sample_rate, _SECONDS)
        with workers({OURS: Audiotok, **reduced}, model, case.codebooks) as contenders:
            turns = take_turns(contenders, waveform, setting.repeats)
            for who in reduced:
                effects = _effects(contenders, turns, who) if case.has_weights else {}  # random ones say nothing
                speeds = turns.speeds(who, _SECONDS)
                yield {"model": name, "contender": who, **speeds, "gain": turns.lead(who, OURS), **effects}


def _reduced(setting: Setting, case: Case, model: str) -> dict[str, Peer]:
    precisions = [each for each in offered_precisions(model) if each != "float32"]
    ours = {f"{OURS}, {each}": partial(Audiotok, precision=each) for each in precisions}
    peers = setting.chosen(compiled_peers(case, REDUCED_RUNTIMES)) if case.has_weights else {}
    return ours | {who: peer for who, peer in peers.items() if "bfloat16" in precisions or "bfloat16" not in who}


def _effects(contenders: dict[str, Worker], turns: Turns, who: str) -> Row:
    exact, rounded = (contenders[each].run("decode", turns.codes[OURS])[1] for each in (OURS, who))
    first = (turns.codes[OURS][0] == turns.codes[who][0]).mean()
    noise = 20 * np.log10((rounded - exact).std() / exact.std())
    measured = figures([turns.agreement(who, OURS), first, noise])
    return dict(zip(("same_tokens", "same_first_codebook", "noise_db"), measured, strict=True))
