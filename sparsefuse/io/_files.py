"""Writing files whole or not at all."""

import contextlib
import errno
import os
import platform
import secrets
import shutil
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO

from sparsefuse._errors import MissingExtraError

FilePath = str | os.PathLike[str]
_SECONDS_TO_ABANDON = 3600  # A draft from another machine, whose processes we cannot see


@contextlib.contextmanager
def replacing(
    path: FilePath | IO[bytes], approve: Callable[[Path], None] = lambda draft: None
) -> Iterator[IO[bytes]]:
    """Yield a new file that takes the place of `path` once the block and `approve` have passed.

    A file that is already open is its opener's to finish.
    """
    if not isinstance(path, str | os.PathLike):
        yield path
        return
    target = Path(path).resolve()
    draft = _draft_for(target)
    try:
        with writing(path), draft.open("x+b") as file:
            if target.is_file():
                draft.chmod(target.stat().st_mode)
            try:
                yield file
            except Exception:
                # NumPy and FFmpeg lose the cause of a failed write; one more brings it out.
                file.seek(0, os.SEEK_END)
                file.write(bytes(2**16))
                raise
            file.flush()
            os.fsync(file.fileno())
        approve(draft)
        with writing(path):
            draft.replace(target)
    finally:
        _discard(draft)


@contextlib.contextmanager
def replacing_folder(path: FilePath, approve: Callable[[Path], None]) -> Iterator[Path]:
    """As `replacing`, for a folder. `approve` must vouch for all that the old one holds."""
    target = Path(path).resolve()
    draft, old = _draft_for(target), _draft_for(target)
    try:
        with writing(path):
            draft.mkdir()
            if target.is_dir():
                draft.chmod(target.stat().st_mode)
            yield draft
        approve(draft)
        with writing(path):
            try:
                if target.exists():  # Only an empty folder can be replaced in one step.
                    target.rename(old)
                draft.rename(target)
            finally:
                if old.exists() and not target.exists():
                    old.rename(target)
        _discard(old)
    finally:
        _discard(draft)


def _draft_for(target: Path) -> Path:
    writer = f"{_tag(platform.node())}-{os.getpid()}-{secrets.token_hex(4)}"
    return target.with_name(f".{_tag(target.name)}.{writer}.partial")


def _discard(draft: Path) -> None:
    with contextlib.suppress(OSError):
        (shutil.rmtree if draft.is_dir() else os.unlink)(draft)


def remove_drafts(folder: Path, names: Iterable[str]) -> None:
    """Delete what a killed process left while it was `replacing` these files."""
    tags = set(map(_tag, names))
    for draft in folder.glob(".*.*.partial"):
        _, tag, writer = draft.name.split(".")[:3]
        with contextlib.suppress(OSError):  # Another run has just finished it.
            if tag in tags and _is_abandoned(draft, *writer.split("-")[:2]):
                _discard(draft)


def _is_abandoned(draft: Path, host: str, process: str = "") -> bool:
    import psutil

    if process.isdecimal() and host == _tag(platform.node()):
        return not psutil.pid_exists(int(process))
    return not process or time.time() - draft.stat().st_mtime > _SECONDS_TO_ABANDON


def _tag(name: str) -> str:
    return f"{zlib.crc32(os.fsencode(name)):08x}"


class DiskFullError(OSError):
    """No later write would fare better."""


@contextlib.contextmanager
def writing(subject: FilePath) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise DiskFullError(
                f"cannot write {subject}: the disk is full; free some space, or write elsewhere"
            ) from error
        raise OSError(f"cannot write {subject}: {error.strerror or error}") from error


@contextlib.contextmanager
def reading(path: FilePath) -> Iterator[None]:
    """Turn whatever a decoder raises on a bad file into one error that names the file."""
    try:
        yield
    except MemoryError, DiskFullError, MissingExtraError:
        raise
    except Exception as error:
        kind = type(error) if isinstance(error, FileNotFoundError | PermissionError) else ValueError
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        if not isinstance(error, ValueError) and not getattr(error, "errno", None):
            cause = f"it seems damaged ({cause})"
        raise kind(f"cannot read {path}: {cause}") from error
