from typing import Annotated, Any, Literal

from typer import BadParameter, Option

from audiotok.cli import options
from audiotok.cli.terminal import counted
from audiotok.errors import UsageError
from audiotok.limits import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE


def decode(
    *,
    source: options.TokensIn,
    target: options.AudioOut,
    model: options.Model = None,
    codebooks: options.Codebooks = None,
    kbps: options.Bitrate = None,
    sample_rate: Annotated[
        str | None, Option(metavar="HZ|model", help="The output's rate. [default: the source's]")
    ] = None,
    start: options.Start = 0,
    duration: options.Duration = None,
    live: options.Live = False,
    raw: options.Raw = None,
    key: options.Key = None,
    arranging: options.Arranging,
    repair: Annotated[bool, Option("--repair", help="Mend invalid and dropped ids with the last valid ones.")] = False,
    file_format: options.AudioFormat = None,
    bits: options.Bits = "16",
    precision: options.Precision = "float32",
    device: options.Device = "auto",
    common: options.Common,
) -> None:
    """Turn tokens back into audio.

    \b
    audiotok decode talk.tok talk.wav
    audiotok decode generated.npy generated.wav --model mimi --axes tk
    audiotok decode generated.npy heard/ --preset dia
    audiotok decode long.tok part.wav --start 600 --duration 5
    generate | audiotok decode - - --live --preset csm | play -t wav -
    """
    from audiotok import corpus
    from audiotok.cli.running import Command

    reading = arranging.arguments(codebooks)
    model = arranging.model(model)
    if live:
        common.refuse_for_live(start=start, duration=duration)
        ids = {"arrangement": reading["arrangement"], "key": key, "repair": repair}
        audio = {"raw": raw, "file_format": file_format, "bits": bits, "sample_rate": _rate(sample_rate)}
        _decode_live(source, target, common, model, device, precision, codebooks, kbps, **ids, **audio)
        return
    if raw:
        raise UsageError("`raw` needs `live`")
    command = Command(target, common, _summarise)
    with command.arguments() as arguments:
        summary = corpus.decode(
            source,
            target,
            model=model,
            format=file_format,
            bits=bits,
            codebooks=codebooks,
            kbps=kbps,
            sample_rate=_rate(sample_rate),
            key=key,
            repair=repair,
            start=start,
            duration=duration,
            precision=precision,
            device=device,
            **reading,
            **arguments,
        )
    command.conclude(summary)


def _decode_live(
    source: str,
    target: str,
    common: options.Common,
    model: str | None,
    device: str,
    precision: options.Precision,
    codebooks: int | None,
    kbps: float | None,
    **forms: Any,
) -> None:
    from audiotok.cli.running import live_output
    from audiotok.live import decode_live
    from audiotok.tokenizer import Tokenizer

    if not model:
        raise UsageError("live ids do not say which model made them; pass `model` or `preset`")
    output = live_output(source, target, common)
    tokenizer = Tokenizer.load(model, device, precision=precision)
    decode_live(tokenizer, source, output, codebooks=tokenizer.spec.codebooks(codebooks, kbps), **forms)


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
