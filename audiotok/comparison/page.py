"""The page that shows a comparison. It is made to be sent, so it holds no path and loads nothing from elsewhere."""

import importlib.util
import io
import re
from collections import Counter
from collections.abc import Callable
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np
import soundfile

from audiotok import __version__
from audiotok.audio.blocks import Array, join
from audiotok.audio.steps import resample
from audiotok.comparison.folder import PageFolder
from audiotok.comparison.passes import Passes, version_key
from audiotok.comparison.pictures import quality_plot, spectrograms
from audiotok.comparison.rows import Comparison
from audiotok.comparison.settings import public_name
from audiotok.errors import log
from audiotok.quality.metrics import PIECE_SECONDS

_PLAYABLE_RATES = (8000, 48000)  # in every browser
_SEPARATOR = re.compile(r"[/\\]")


def write_page(folder: PageFolder, comparison: Comparison, passes: Passes) -> None:
    draws = bool(importlib.util.find_spec("matplotlib"))
    if not draws:
        log.warning("the page's pictures need the compare extra; in audiotok's folder, run: pip install '.[compare]'")
    name = _public_names(comparison)
    measured = [row for row in comparison.rows if not row.error]
    settings = {row.model: name(row.model) for row in measured}
    examples = [_example(folder, passes, key, settings, draws=draws) for key in passes.examples]
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    template = environment.from_string((files("audiotok") / "data/page/index.html").read_text("utf-8"))
    html = template.render(
        version=__version__,
        source=comparison.source,
        table=comparison.table(name),
        notes=comparison.notes(name),
        failures=[(name(row.model), _public_cause(row.error)) for row in comparison.rows if row.error],
        plot=draws and folder.add("plot", "svg", quality_plot(measured, name)),
        examples=[each for each in examples if each],
        excerpt_seconds=PIECE_SECONDS,
    )
    folder.publish(html)


def _public_names(comparison: Comparison) -> Callable[[str], str]:
    """Return a function that names models without their paths, and numbers those that would then look alike."""
    names = {}
    seen: Counter[str] = Counter()
    for row in comparison.rows:
        # A name that failed to load may be a mistyped path that only looks like a hub id.
        name = _SEPARATOR.split(row.model.rstrip("/"))[-1] if row.error else public_name(row.model)
        name = "".join(char if char.isprintable() else "?" for char in name)
        seen[name] += 1
        names[row.model] = name if seen[name] == 1 else f"{name} ({seen[name]})"
    return lambda model: names[model] if model in names else public_name(model)


def _public_cause(error: str) -> str:
    cause = error.partition("; ")[0]  # the advice is for whoever ran it
    return "it could not be used" if _SEPARATOR.search(cause.replace("kbit/s", "")) else cause


def _example(
    folder: PageFolder, passes: Passes, key: str, settings: dict[str, str], *, draws: bool
) -> dict[str, Any] | None:
    """Write one clip's sounds and spectrograms, and return what the page says of it."""
    original = passes.originals.get(key)
    found = [
        (name, facts) for model, name in settings.items() if (facts := passes.versions.get(version_key(key, model)))
    ]
    if not original or not found:
        return None
    excerpt = found[0][1]["excerpt"]
    waveforms = [excerpt.source, *(facts["excerpt"].decoded for _, facts in found)]
    peak = max(1.0, *(float(np.abs(waveform).max()) for waveform in waveforms))  # one gain for all, and no clipping
    pictures = spectrograms(waveforms, excerpt.sample_rate) if draws else []
    versions = []
    for index, (name, facts) in enumerate([("source", original.facts), *found]):
        label = f"clip {passes.examples.index(key) + 1} {name}"
        sound = folder.add(label, "wav", _wav(waveforms[index] / peak, excerpt.sample_rate))
        picture = draws and folder.add(label, "png", pictures[index])
        versions.append({"name": name, "sound": sound, "picture": picture, "facts": facts})
    name = _SEPARATOR.split(original.id)[-1]
    return {"name": name, "seconds": original.facts["seconds"], "text": original.text, "versions": versions}


def _wav(waveform: Array, sample_rate: int) -> bytes:
    rate = int(np.clip(sample_rate, *_PLAYABLE_RATES))
    samples = join(resample([waveform[None]], sample_rate, rate))[0].clip(-1, 1)
    soundfile.write(file := io.BytesIO(), samples, rate, "PCM_16", format="WAV")
    return file.getvalue()
