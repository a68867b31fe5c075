"""What a command's input and output are, with every clash refused before any work."""

import os
import sys
from typing import TYPE_CHECKING

from audiotok.corpus.arguments import RunArguments, check_arguments
from audiotok.corpus.listener import Listener
from audiotok.corpus.sources.find import Reading
from audiotok.errors import UsageError
from audiotok.system.files import PIPE, PathLike, check_exists, is_folder, is_stream, output_name, stamp
from audiotok.system.formats import AUDIO_FORMATS, SHARD_FORMATS, choose_format, suffix_of
from audiotok.system.launcher import Rank
from audiotok.system.remote import local_or_url
from audiotok.tokens.arrangement import Arrangement

if TYPE_CHECKING:
    from audiotok.corpus.sources.source import Source

_ARCHIVE_SUFFIXES = ("gz", "tgz", "zip")


class Plan:
    """Decides what a command's output is: one clip's file, a folder of files or of shards, or one file of many clips.

    `formats` are those that the output may have, and `asked` is the user's choice among them.
    `arrangement` is that of the ids in a shard, or of the text in a txt file, which is otherwise a codecs.txt.
    """

    def __init__(
        self,
        source: PathLike,
        target: PathLike | None,
        reading: Reading,
        formats: tuple[str, ...],
        asked: str | None,
        arguments: RunArguments,
        arrangement: Arrangement | None = None,
    ) -> None:
        check_arguments(arguments)
        self.source = local_or_url(source)
        self.target = None if target is None else local_or_url(target)
        self.reading = reading
        self.arrangement = arrangement
        self._gathering_text = () if arrangement and arrangement.template else ("txt",)
        self.arguments = arguments
        self.overwrite = arguments.get("overwrite", False)
        shard = arguments.get("shard")
        self.rank = Rank() if shard is None else Rank.parse(shard)
        self.listener = arguments.get("listener") or Listener()
        if "" in (self.source, self.target):
            raise UsageError("a path is empty; give a file, a folder or -")
        if self.target == PIPE and sys.stdout.isatty():
            raise UsageError("standard output is a terminal; redirect it, or name an output file")
        check_exists(self.source)
        self.names_a_file = self._target_is_a_file(formats, asked)
        self.format = choose_format(self.target or "" if self.names_a_file else "", asked, formats)
        self.gathers = self.format in (*SHARD_FORMATS, *self._gathering_text)
        self.is_one_clip = reading.is_one_clip(self.source, by_content=not self.names_a_file or self.gathers)
        if self.source == PIPE and self.target and (self.format in SHARD_FORMATS or not self.names_a_file):
            raise UsageError(f"standard input has no name, which {output_name(self.target)} needs; give an output file")
        self.is_single = not self.gathers and (self.is_one_clip or self.names_a_file)

    def _target_is_a_file(self, formats: tuple[str, ...], asked: str | None) -> bool:
        target = self.target
        if target is None or target.endswith(("/", os.sep)) or is_folder(target):
            return False
        suffixes = (*(SHARD_FORMATS.get(each, each) for each in formats), *SHARD_FORMATS.values(), *_ARCHIVE_SUFFIXES)
        if is_stream(target) or stamp(target) or suffix_of(target) in suffixes or asked in self._gathering_text:
            return True
        return (asked or formats[0]) not in SHARD_FORMATS and self.reading.is_one_clip(self.source, by_content=True)

    def open(self) -> "Source":
        # Outputs below the input must not become the next run's inputs.
        could_be_input = self.format in SHARD_FORMATS or self.reading.is_audio == (self.format in AUDIO_FORMATS)
        return self.reading.open(self.source, output=self.target if could_be_input else None, rank=self.rank)
