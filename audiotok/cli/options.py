"""Options that several commands share."""

from typing import Annotated, Literal

from typer import Argument, Option

AudioIn = Annotated[str, Argument(metavar="IN", help="An audio or video file, a folder of them, or - for a pipe.")]
TokensIn = Annotated[str, Argument(metavar="IN", help="A token file, a folder of them, or - for a pipe.")]
TokensOut = Annotated[str, Argument(metavar="OUT", help="A .tok, .safetensors or .npy file, a folder, or -.")]
AudioOut = Annotated[str, Argument(metavar="OUT", help="A .wav or .flac file, a folder, or -.")]

Model = Annotated[
    str | None,
    Option(
        "--model", "-m", metavar="M", help="A short name, a hub id, or a checkpoint's path. [env var: AUDIOTOK_MODEL]"
    ),
]
Codebooks = Annotated[int | None, Option("--codebooks", "-k", metavar="K", min=1, help="Use the first K codebooks.")]
Bitrate = Annotated[
    float | None, Option("--bitrate", metavar="KBPS", min=0, help="Use the most codebooks that fit this many kbit/s.")
]
Channels = Annotated[Literal["mix", "split"], Option(help="Average the channels, or encode each by itself.")]
Segment = Annotated[float | None, Option(metavar="S", help="Code independent segments of S seconds.")]
Overlap = Annotated[
    float | None, Option(metavar="S", help="Seconds over which segments cross-fade. [default: a tenth, at most 1]")
]
Axes = Annotated[
    Literal["kt", "tk"] | None, Option(help="A bare array's order: codebooks by frames, or frames by codebooks.")
]
TokenFormat = Annotated[
    Literal["tok", "safetensors", "npy"] | None, Option("--format", help="Where OUT has no suffix. [default: tok]")
]
AudioFormat = Annotated[
    Literal["wav", "flac"] | None, Option("--format", help="Where OUT has no suffix. [default: wav]")
]
Bits = Annotated[Literal["16", "24", "float"], Option(help="The samples' format. float is for WAV, and never clips.")]
CodesOnly = Annotated[bool, Option("--codes-only", help="Write a .npy although it loses scales or segment borders.")]
Device = Annotated[str, Option("--device", metavar="auto|cpu|cuda|mps", help="Where the model runs.")]
Overwrite = Annotated[bool, Option("--overwrite", "-f", help="Replace existing outputs.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Show only warnings and errors.")]
Json = Annotated[bool, Option("--json", help="Print the results as JSON.")]
