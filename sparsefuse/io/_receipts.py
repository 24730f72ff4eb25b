"""Receipts: the proof that sparsefuse wrote a file, and that it has not changed since.

A file's is `.sparsefuse/NAME.receipt` beside it, or under a `root` that holds many. It gains a
line before each new version takes the file's place, and loses none. So no kill, and no second run,
leaves a file without one.
"""

import contextlib
import functools
import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, NamedTuple

import imagecodecs

from sparsefuse.io._files import FilePath, replacing, replacing_folder, writing

_FOLDER, _FORMAT_VERSION = ".sparsefuse", "2"
_MAX_NAME = 245


class Provenance(NamedTuple):
    is_unchanged: bool
    origins: set[str]
    """What the file was made from, in its writer's words; if it has changed, the last we wrote."""


def receipts_of(path: Path, root: Path | None = None) -> tuple[Path, Path]:
    """Return where formats 1 and 2 keep it. Ours has a suffix, lest it be taken for an image."""
    path = path if root else path.resolve()
    bare = (root or path.parent) / _FOLDER / path.relative_to(root or path.parent)
    return bare, bare.with_name(f"{bare.name[:_MAX_NAME]}.receipt")


def saving(
    path: FilePath | IO[bytes],
    origin: str = "-",
    root: Path | None = None,
    approve: Callable[[Path], None] = lambda draft: None,
) -> contextlib.AbstractContextManager[IO[bytes]]:
    """As `replacing`, with a receipt. `origin` is a word that `provenance` gives back."""
    return replacing(path, functools.partial(_record, path, origin, root, approve))


def saving_folder(
    path: FilePath, origin: str, root: Path | None, approve: Callable[[Path], None]
) -> contextlib.AbstractContextManager[Path]:
    """As `saving`. One receipt covers the names and contents of all its files."""
    return replacing_folder(path, functools.partial(_record, path, origin, root, approve))


def _record(
    path: Any, origin: str, root: Path | None, approve: Callable[[Path], None], draft: Path
) -> None:
    approve(draft)
    _, receipt = receipts_of(Path(path), root)
    # In a folder shared with other users, the receipts may be theirs. We then go without.
    with writing(receipt), contextlib.suppress(PermissionError):
        receipt.parent.mkdir(parents=True, exist_ok=True)
        with open(receipt, "ab", opener=_no_link) as file:
            file.write(f"\n{_FORMAT_VERSION} {_checksum(draft)} {origin}".encode())


def provenance(path: Path, root: Path | None = None) -> Provenance | None:
    """Return None for a file that is not there, or that sparsefuse never wrote."""
    receipts = [each for each in receipts_of(path, root) if os.access(each, os.R_OK)]
    if not (receipts and (path.is_file() or path.is_dir())):
        return None
    text = "".join(each.read_text("ascii", "replace") for each in receipts)
    first, *lines = text.split(f"\n{_FORMAT_VERSION} ")
    # Format 1 had a line each for the origin, the file's times and its SHA-256.
    versions = [each for each in (first.split()[::-2], *map(str.split, lines)) if len(each) == 2]
    digests = {_checksum(path)}
    if first and path.is_file():
        with path.open("rb") as file:
            digests.add(hashlib.file_digest(file, "sha256").hexdigest())
    origins = {origin for digest, origin in versions if digest in digests}
    return Provenance(bool(origins), origins or {versions[-1][1]}) if versions else None


def _no_link(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NOFOLLOW", 0), 0o666)


def _checksum(path: Path) -> str:
    """It need only show an edit, not withstand one. SHA-256 would slow a large fusion a tenth."""
    if path.is_dir():  # File managers leave hidden files.
        files = sorted(x for x in path.iterdir() if x.name[0] != ".")
        listing = ascii([(x.name, x.is_file() and _checksum(x)) for x in files]).encode()
        return f"{len(files)}-files:{imagecodecs.deflate_crc32(listing):08x}"
    crc = 0
    with path.open("rb") as file:
        while part := file.read(2**18):
            crc = imagecodecs.deflate_crc32(part, crc)
        return f"{file.tell()}:{crc:08x}"
