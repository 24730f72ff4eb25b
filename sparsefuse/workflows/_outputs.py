"""The one rule for outputs.

An existing file is replaced only if it is empty, or if sparsefuse wrote it and it has not changed
since. Anything else needs `overwrite`, and an input is never replaced. A DICOM volume's folder
counts as one file.
"""

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import IO, Any

from sparsefuse.io._files import writing
from sparsefuse.io._format import FORMATS, suffix_of
from sparsefuse.io._images import needs_folder, require_only_slices, write_folder, write_images
from sparsefuse.io._receipts import provenance, receipts_of, saving


class Outputs:
    """The files that one job writes. With a `root`, all their receipts are kept there."""

    def __init__(self, inputs: Iterable[Path], overwrite: bool, root: Path | None = None) -> None:
        self._overwrite, self._root = overwrite, root
        self._inputs, self._cleared = set[Any](), set[Any]()
        self.protect(inputs)

    def protect(self, inputs: Iterable[Path]) -> None:
        files = (x for path in inputs for x in (path.iterdir() if path.is_dir() else [path]))
        self._inputs |= {_state(path)[:2] for path in files if path.exists()}
        self._cleared = {each for each in self._cleared if each[:2] not in self._inputs}

    def check(self, path: Path, advice: str = "name another", makes_folder: bool = False) -> None:
        """Refuse, before any work, an output that cannot or may not be written."""
        folder = path.resolve().parent
        if not (folder.is_dir() or makes_folder):
            raise OSError(f"cannot write {path}: there is no folder {path.parent}")
        if folder.is_dir() and not os.access(folder, os.W_OK):
            raise OSError(f"cannot write {path}: its folder is read-only")
        self._require_replaceable(path, advice)

    def open(self, path: Path, origin: str = "-") -> contextlib.AbstractContextManager[IO[bytes]]:
        """Write a file whole or not at all. The rule is checked again, as the work may be long."""
        return saving(path, origin, self._root, self._approval(path))

    def _approval(self, path: Path) -> Callable[[Path], None]:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
        return functools.partial(self._require_replaceable, path, "name another")

    def write_image(self, path: Path, image: Any, origin: str = "-") -> None:
        self.write_images(path, [image], origin)

    def write_images(self, path: Path, positions: Sequence[Any], origin: str = "-") -> None:
        if needs_folder(path, positions):
            return write_folder(path, positions[0], origin, self._root, self._approval(path))
        with self.open(path, origin) as file:
            write_images(path, positions, file)

    def remove(self, path: Path, origin: str) -> None:
        """Delete a file if it is still as a job of this origin left it, and its folder if empty."""
        known = provenance(path, self._root)
        if known and known.is_unchanged and origin in known.origins and path.is_file():
            for each in receipts_of(path, self._root)[1], path:
                each.unlink()
                with contextlib.suppress(OSError):
                    each.parent.rmdir()

    def _require_replaceable(self, path: Path, advice: str, draft: Path | None = None) -> None:
        if not path.exists() or (state := _state(path)) in self._cleared:
            return
        is_series = path.is_dir() and (x := suffix_of(path)) and FORMATS[x].writes_folders
        if not (path.is_file() or is_series):
            raise OSError(f"cannot write {path}: it is a folder or a device; name a file")
        require_only_slices(path)
        files = list(path.iterdir()) if is_series else [path]
        if any(_state(each)[:2] in self._inputs for each in files):
            raise OSError(f"will not write {path}: it is an input; choose another name")
        if not all(os.access(each, os.W_OK) for each in (path, *files)):
            raise OSError(f"cannot write {path}: it is read-only")
        if any(each.stat().st_size for each in files) and not self._overwrite:
            known = provenance(path, self._root)
            if not (known and known.is_unchanged) and not (draft and _starts_with(draft, path)):
                cause = "it was edited" if known else "nothing shows that sparsefuse wrote it"
                raise OSError(f"will not replace {path}: {cause}; {advice}, or give --overwrite")
        if not is_series:  # A folder's state does not show an edit to its files.
            self._cleared.add(state)


def _starts_with(draft: Path, path: Path) -> bool:
    """A copy that was cut off holds nothing that its replacement lacks."""
    if draft.is_dir() or path.is_dir():
        return False
    with draft.open("rb") as new, path.open("rb") as old:
        return all(new.read(len(part)) == part for part in iter(lambda: old.read(2**20), b""))


def _state(path: Path) -> tuple[int, ...]:
    info = path.stat()
    return info.st_dev, info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns
