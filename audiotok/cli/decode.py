from typing import Annotated, Any, Literal

from typer import BadParameter, Option

from audiotok.cli import options
from audiotok.cli.terminal import counted
from audiotok.core.limits import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE


def decode(
    source: options.TokensIn,
    target: options.AudioOut,
    model: options.Model = None,
    codebooks: options.Codebooks = None,
    kbps: options.Bitrate = None,
    sample_rate: Annotated[
        str | None, Option(metavar="HZ|model", help="The output's rate. [default: the source's]")
    ] = None,
    axes: options.Axes = None,
    repair: Annotated[
        bool, Option("--repair", help="Give each invalid id the last valid one in its codebook.")
    ] = False,
    file_format: options.AudioFormat = None,
    bits: options.Bits = "16",
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
    quiet: options.Quiet = False,
    as_json: options.Json = False,
) -> None:
    """Turn tokens back into audio.

    \b
    audiotok decode talk.tok talk.wav
    audiotok decode generated.npy generated.wav --model mimi --axes tk
    """
    from audiotok.batch.jobs import DecodeJob
    from audiotok.cli.running import Run
    from audiotok.core.catalog import chosen_model
    from audiotok.core.formats import AUDIO_FORMATS, TOKEN_FORMATS

    model, rate = chosen_model(model), _rate(sample_rate)
    run = Run(source, target, TOKEN_FORMATS, AUDIO_FORMATS, file_format, quiet=quiet, as_json=as_json)
    job = DecodeJob(
        format=run.format,
        overwrite=overwrite,
        model=model,
        codebooks=codebooks,
        kbps=kbps,
        sample_rate=rate,
        axes=axes,
        repair=repair,
        bits=bits,
    )
    run.conclude(run.execute(job, model, device), _summarise)


def _rate(text: str | None) -> int | Literal["model"] | None:
    if text is None:
        return None
    if text == "model":
        return "model"
    if not (text.isdecimal() and len(text) < 10 and MIN_SAMPLE_RATE <= int(text) <= MAX_SAMPLE_RATE):
        raise BadParameter(f"give {MIN_SAMPLE_RATE} to {MAX_SAMPLE_RATE} (in Hz), or model", param_hint="--sample-rate")
    return int(text)


def _summarise(facts: dict[str, Any]) -> str:
    return f"{facts['sample_rate']} Hz, {counted(facts['channels'], 'channel')}"
