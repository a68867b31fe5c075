"""The keyword arguments that the functions on corpora share."""

from collections.abc import Mapping
from typing import TypedDict

from audiotok.corpus.listener import Listener
from audiotok.errors import UsageError
from audiotok.system.files import PathLike


class RunArguments(TypedDict, total=False):
    """Each but `listener` means what the flag of its name does."""

    audio_root: PathLike | None
    column: Mapping[str, str] | None  # from a role to its column's name
    sidecars: bool
    clips: int | None
    device: str
    jobs: int | None
    shard: str | None  # "I/N" or "auto"
    ray: str | None
    overwrite: bool
    prune: bool
    listener: Listener | None


def check_arguments(arguments: RunArguments) -> None:
    if unknown := arguments.keys() - RunArguments.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    if (jobs := arguments.get("jobs")) is not None and jobs < 1:
        raise UsageError("`jobs` must be at least 1")
