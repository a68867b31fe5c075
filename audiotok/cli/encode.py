from dataclasses import replace
from typing import Annotated, Any

from typer import Option

from audiotok.cli import options
from audiotok.errors import UsageError
from audiotok.system.files import Output
from audiotok.system.formats import EncodeFormat


def encode(
    *,
    source: options.AudioIn,
    target: options.TokensOut,
    encoding: options.Encoding,
    file_format: Annotated[
        EncodeFormat | None,
        Option("--format", help="Where OUT has no suffix. parquet and webdataset write shards. [default: tok]"),
    ] = None,
    live: options.Live = False,
    raw: options.Raw = None,
    arranging: options.Arranging,
    clips: options.Clips = None,
    sidecars: options.Sidecars = False,
    prune: options.Prune = False,
    codes_only: options.CodesOnly = False,
    device: options.Device = "auto",
    common: options.Common,
) -> None:
    """Turn audio into tokens.

    \b
    audiotok encode talk.mp3 talk.tok
    audiotok encode clips/ tokens/ --model mimi --codebooks 16
    audiotok encode train.jsonl shards/ --format parquet --shard auto
    rec -t wav - | audiotok encode - - --live --model mimi
    """
    from audiotok import corpus
    from audiotok.cli.running import Command, live_output

    arrangement = arranging.for_writing(encoding.codebooks)
    codebooks = arrangement.codebooks if arrangement and not encoding.kbps else encoding.codebooks
    encoding = replace(encoding, model=arranging.model(encoding.model), codebooks=codebooks)
    if live:
        common.refuse_for_live(clips=clips, sidecars=sidecars, prune=prune)
        output = live_output(source, target, common)
        writing = {"raw": raw, "file_format": file_format, "arrangement": arrangement, "codes_only": codes_only}
        _encode_live(source, output, encoding, device, writing)
        return
    if raw:
        raise UsageError("`raw` needs `live`")
    command = Command(target, common)
    with command.arguments() as arguments:
        summary = corpus.encode(
            source,
            target,
            format=file_format,
            codes_only=codes_only,
            arrangement=arrangement,
            clips=clips,
            sidecars=sidecars,
            prune=prune,
            device=device,
            **vars(encoding),
            **arguments,
        )
    command.conclude(summary)


def _encode_live(source: str, output: Output, encoding: options.Encoding, device: str, writing: dict[str, Any]) -> None:
    from audiotok.live import encode_live
    from audiotok.tokenizer import Tokenizer
    from audiotok.tokens.settings import EncodeOptions

    chosen = dict(vars(encoding))
    tokenizer = Tokenizer.load(chosen.pop("model"), device, precision=chosen.pop("precision"))
    encode_live(tokenizer, source, output, EncodeOptions(**chosen), **writing)
