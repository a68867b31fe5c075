"""The page's folder, in which a new page takes the place of an old one at a stroke."""

import hashlib
import os
import re
from collections.abc import Iterable
from pathlib import Path

from audiotok.corpus.sinks.sink import check_inputs_are_safe
from audiotok.errors import AudiotokError, UsageError, blame
from audiotok.system.files import Output, is_stream, remove, stamp
from audiotok.system.folders import names_in
from audiotok.system.remote import is_url

_MEDIA = "audiotok-media"
_OUR_FILE = re.compile(r"[a-z0-9-]+-[0-9a-f]{16}\.(wav|png|svg)")


class PageFolder:
    """Names sounds and pictures by their content and writes the page last, so an old page works until it is replaced.

    It refuses at once what it can, since a comparison takes long.
    """

    def __init__(self, path: str, *, overwrite: bool) -> None:
        if not path or is_stream(path) or stamp(path) or path.lower().endswith((".html", ".htm")):
            raise UsageError(f"the output is a folder for the page, and {path!r} names none; give one such as report/")
        self.page = os.path.join(path, "index.html")
        self.media = os.path.join(path, _MEDIA)
        self._output = Output(self.page, overwrite=overwrite)
        self._written: set[str] = set()
        with blame(self.page):
            if self._output.is_protected:
                raise AudiotokError("already exists; pass `overwrite=True` to replace it")
            if os.path.isdir(self.page):
                raise AudiotokError("is a folder; choose another output")
        if not is_url(path):
            _check_writable(Path(self.media))

    def check_inputs(self, inputs: Iterable[str]) -> None:
        """Refuse to replace or remove a file that is also an input."""
        check_inputs_are_safe(inputs, [self.page, *self._our_files()])

    def add(self, label: str, suffix: str, data: bytes) -> str:
        """Write a sound or a picture, and return its address from the page."""
        stem = "-".join(re.findall(r"[a-z0-9]+", label.lower()))[:60]
        name = f"{stem}-{hashlib.sha256(data).hexdigest()[:16]}.{suffix}"
        path = os.path.join(self.media, name)
        Output(path, overwrite=self._output.overwrite).write(data)
        self._written.add(path)
        return f"{_MEDIA}/{name}"

    def publish(self, html: str) -> None:
        """Write the page. Then remove an earlier one's sounds, which would otherwise be sent along unseen."""
        self._output.write(html.encode("utf-8", "backslashreplace"))
        if self._output.overwrite:
            for path in set(self._our_files()) - self._written:
                remove(path)

    def _our_files(self) -> list[str]:
        return [os.path.join(self.media, name) for name in names_in(self.media) if _OUR_FILE.fullmatch(name)]


def _check_writable(folder: Path) -> None:
    with blame(folder.parent):
        nearest = next(each for each in (folder, *folder.absolute().parents) if each.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
            raise AudiotokError(f"cannot be written, since {nearest} is not a folder that you may write to")
