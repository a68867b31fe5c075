"""Options that several commands share, singly and in groups."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, BadParameter, Option

from audiotok.limits import MAX_SAMPLE_RATE, MAX_SHARD_CLIPS, MIN_SAMPLE_RATE
from audiotok.system import formats
from audiotok.tokens.presets import PRESET_ROWS

if TYPE_CHECKING:
    from audiotok.tokens.arrangement import Arrangement

AudioIn = Annotated[
    str,
    Argument(
        metavar="IN", help="An audio or video file, a folder, a manifest, Parquet, a tar, a URL, or - for a pipe."
    ),
]
TokensIn = Annotated[
    str, Argument(metavar="IN", help="A token file, a shard, a folder, a manifest, a URL, or - for a pipe.")
]
TokensOut = Annotated[
    str,
    Argument(metavar="OUT", help="A .tok, .safetensors, .npy, .json, .parquet or .tar file, a folder, a URL, or -."),
]
AudioOut = Annotated[str, Argument(metavar="OUT", help="A .wav or .flac file, a folder, or -.")]

_MODEL_OPTION = Option(
    "--model", "-m", metavar="M", help="A short name, a hub id, or a checkpoint's path. [env var: AUDIOTOK_MODEL]"
)
Model = Annotated[str | None, _MODEL_OPTION]
_Models = Annotated[list[str] | None, _MODEL_OPTION]  # as it is parsed, so that a second one is not dropped
Codebooks = Annotated[int | None, Option("--codebooks", "-k", metavar="K", min=1, help="Use the first K codebooks.")]
Bitrate = Annotated[
    float | None, Option("--bitrate", metavar="KBPS", min=0, help="Use the most codebooks that fit this many kbit/s.")
]
AudioFormat = Annotated[formats.AudioFormat | None, Option("--format", help="Where OUT has no suffix. [default: wav]")]
Bits = Annotated[formats.Bits, Option(help="The samples' format. float is for WAV, and never clips.")]
CodesOnly = Annotated[
    bool, Option("--codes-only", help="Write a bare array although it loses scales or segment borders.")
]
Device = Annotated[str, Option("--device", metavar="auto|cpu|cuda|mps", help="Where the model runs.")]
Precision = Annotated[
    Literal["float32", "bfloat16", "int8"], Option(help="bfloat16 and int8 are faster, and change tokens.")
]
AudioRoot = Annotated[str | None, Option(metavar="DIR", help="Where a manifest's relative paths start.")]
Column = Annotated[
    list[str] | None,
    Option(metavar="ROLE=NAME", help="The column for path, audio, id, start, end, duration or channel. Repeatable."),
]
Sidecars = Annotated[bool, Option("--sidecars", help="Take x.wav's fields from x.txt and x.json beside it.")]
Clips = Annotated[
    int | None, Option(metavar="N", min=1, max=MAX_SHARD_CLIPS, help="Clips in each shard. [default: 1000]")
]
Prune = Annotated[bool, Option("--prune", help="Remove OUT's token files that no input accounts for.")]
Start = Annotated[float, Option(metavar="S", help="Take a stretch from this second on.", show_default=False)]
Duration = Annotated[float | None, Option(metavar="S", help="Take this many seconds. [default: to the end]")]
Key = Annotated[str | None, Option(metavar="NAME", help="The entry, field or column that holds the ids or the text.")]
Live = Annotated[bool, Option("--live", help="Answer frame by frame: WAV on one side, lines of ids on the other.")]
Raw = Annotated[
    int | None,
    Option(metavar="RATE", min=MIN_SAMPLE_RATE, max=MAX_SAMPLE_RATE, help="With --live: 16-bit PCM in place of WAV."),
]
Jobs = Annotated[
    int | None,
    Option("--jobs", "-j", metavar="N", min=1, max=4096, help="Workers. [default: one a core, or two for a GPU]"),
]
Overwrite = Annotated[bool, Option("--overwrite", "-f", help="Replace existing outputs.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Show only warnings and errors.")]
Json = Annotated[bool, Option("--json", help="Print the results as JSON.")]


@dataclass(frozen=True)
class Encoding:
    model: Model = None
    codebooks: Codebooks = None
    kbps: Bitrate = None
    channels: Annotated[Literal["mix", "split"], Option(help="Average the channels, or encode each by itself.")] = "mix"
    channel: Annotated[int | None, Option(metavar="N", min=0, help="Take only this channel, from 0.")] = None
    segment: Annotated[float | None, Option(metavar="S", help="Code independent segments of S seconds.")] = None
    overlap: Annotated[
        float | None, Option(metavar="S", help="Seconds over which segments cross-fade. [default: a tenth, at most 1]")
    ] = None
    precision: Precision = "float32"


@dataclass(frozen=True)
class Arranging:
    """How a language model lays out its ids."""

    axes: Annotated[
        Literal["kt", "tk", "flat"] | None,
        Option(help="Bare ids are codebooks by frames, frames by codebooks, or one row, frame after frame."),
    ] = None
    preset: Annotated[str | None, Option(metavar="NAME", help=f"A language model's: {', '.join(PRESET_ROWS)}.")] = None
    batch: Annotated[bool, Option("--batch", help="Their first axis holds separate clips.")] = False
    offsets: Annotated[str | None, Option(metavar="LIST", help="Added to each codebook's ids, such as 0,1024,...")] = (
        None
    )
    delays: Annotated[str | None, Option(metavar="LIST", help="Each codebook's delay in frames, such as 0,1,...")] = (
        None
    )
    start_id: Annotated[int | None, Option(metavar="ID", help="Comes before the audio.")] = None
    end_id: Annotated[int | None, Option(metavar="ID", help="Ends the audio.")] = None
    pad_id: Annotated[int | None, Option(metavar="ID", help="Fills delays and the ends of a batch.")] = None
    end_frame: Annotated[
        int | None, Option(metavar="ID", help="A frame with this id in every codebook ends the audio.")
    ] = None
    text_column: Annotated[
        str | None, Option(metavar="IDS", help="A first column of text ids: AUDIO, or START,AUDIO[,TAIL],END.")
    ] = None
    template: Annotated[str | None, Option(metavar="TEXT", help="An id as text, such as '<|s_{}|>'.")] = None
    template_offset: Annotated[int | None, Option(metavar="N", help="An id less its number in the text.")] = None
    start_text: Annotated[str | None, Option(metavar="TEXT", help="Comes before the audio in text.")] = None
    end_text: Annotated[str | None, Option(metavar="TEXT", help="Ends the audio in text.")] = None

    def model(self, given: str | None) -> str | None:
        """Return the model that the user chose, or else the preset's."""
        from audiotok.checkpoints.catalog import chosen_model

        return chosen_model(given) or (PRESET_ROWS[self.preset][0] if self.preset in PRESET_ROWS else None)

    def for_writing(self, codebooks: int | None) -> "Arrangement | None":
        """Return the arrangement for codes of which `codebooks` are kept, if any of its options is given."""
        from audiotok.tokens.arrangement import Arrangement

        arrangement = self.arrangement(codebooks) or (Arrangement(axes=self.axes) if self.axes else None)
        return replace(arrangement, codebooks=codebooks) if arrangement and codebooks else arrangement

    def arrangement(self, codebooks: int | None) -> "Arrangement | None":
        """Return the arrangement, or None where there is no more to say than the order of two axes."""
        from audiotok.tokens.arrangement import Arrangement

        given = {name: value for name, value in vars(self).items() if value is not None and value is not False}
        if self.axes != "flat" and given.keys() <= {"axes"}:
            return None
        base = Arrangement.preset(given.pop("preset")) if self.preset is not None else Arrangement()
        is_flat = given.get("axes", base.axes) == "flat" or self.template is not None
        return replace(base, codebooks=base.codebooks or (codebooks if is_flat else None), **given)

    def arguments(self, codebooks: int | None) -> dict[str, Any]:
        return {"axes": None if self.axes == "flat" else self.axes, "arrangement": self.arrangement(codebooks)}


@dataclass(frozen=True)
class Common:
    audio_root: AudioRoot = None
    column: Column = None
    jobs: Jobs = None
    shard: Annotated[
        str | None, Option(metavar="I/N|auto", help="Do the I-th of N parts, from 0. auto reads SLURM's or torchrun's.")
    ] = None
    ray: Annotated[str | None, Option(metavar="ADDRESS|local", help="Run on a Ray cluster.")] = None
    overwrite: Overwrite = False
    quiet: Quiet = False
    as_json: Json = False

    def refuse_for_live(self, **others: object) -> None:
        """Refuse the options for corpora and for whole files."""
        given = vars(self) | {"overwrite": None, "quiet": None, "as_json": None, "json": self.as_json} | others
        if name := next((name for name, value in given.items() if value), None):
            raise BadParameter(f"it takes one stream, and no --{name.replace('_', '-')}", param_hint="--live")

    def reading(self) -> dict[str, Any]:
        return {"audio_root": self.audio_root, "column": column_roles(self.column)}


def column_roles(pairs: list[str] | None) -> dict[str, str]:
    roles = {}
    for pair in pairs or ():
        role, equals, name = pair.partition("=")
        if not equals or role in roles:
            raise BadParameter("give each role once, as ROLE=NAME", param_hint="--column")
        roles[role] = name
    return roles


_GROUPS = (Encoding, Arranging, Common)


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Let a parameter that is one of the dataclasses above stand for all of its options."""
    parameters = inspect.signature(command).parameters.values()
    groups = {each.name: inspect.signature(each.annotation) for each in parameters if each.annotation in _GROUPS}
    spread = [
        inner
        for each in parameters
        for inner in (groups[each.name].parameters.values() if each.name in groups else [each])
    ]

    models = [each.name for each in spread if each.annotation == Model]
    spread = [each.replace(annotation=_Models) if each.name in models else each for each in spread]

    @functools.wraps(command, assigned=("__name__", "__doc__"))
    def ungrouped(**values: Any) -> None:
        for name in models:
            if len(set(values[name] or ())) > 1:
                raise BadParameter("give one model", param_hint="--model")
            values[name] = values[name][0] if values[name] else None
        for each in parameters:
            if each.name in groups:
                values[each.name] = each.annotation(**{name: values.pop(name) for name in groups[each.name].parameters})
        command(**values)

    ungrouped.__annotations__ = {each.name: each.annotation for each in spread}
    vars(ungrouped)["__signature__"] = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in spread])
    return ungrouped
