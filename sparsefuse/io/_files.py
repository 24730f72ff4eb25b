"""Writing files whole or not at all."""

import contextlib
import errno
import os
import secrets
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

FilePath = str | os.PathLike[str]


def check_output(path: FilePath, inputs: Iterable[FilePath] = ()) -> None:
    """Refuse, before any work, an output that cannot be written or that is one of the inputs."""
    target = Path(path).resolve()
    if target.exists():
        if not target.is_file():
            raise OSError(f"cannot write {path}: it is a folder or a device; name a file")
        if any(Path(each).exists() and target.samefile(each) for each in inputs):
            raise OSError(f"will not write {path}: it is an input; choose another name")
        if not os.access(target, os.W_OK):
            raise OSError(f"cannot write {path}: it is read-only")
    if not target.parent.is_dir():
        raise OSError(f"cannot write {path}: there is no folder {Path(path).parent}")
    if not os.access(target.parent, os.W_OK):
        raise OSError(f"cannot write {path}: its folder is read-only")


@contextlib.contextmanager
def replacing(path: FilePath) -> Iterator[IO[bytes]]:
    """Yield a new file that takes the place of `path` once the block has ended without error."""
    target = Path(path).resolve()
    draft = target.with_name(f".{_tag(target.name)}.{secrets.token_hex(6)}.partial")
    try:
        with writing(path):
            with draft.open("x+b") as file:
                if target.exists():
                    draft.chmod(target.stat().st_mode)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def remove_drafts(folder: Path, names: Iterable[str]) -> None:
    """Delete what a killed process left while it was `replacing` these files."""
    tags = set(map(_tag, names))
    for draft in folder.glob(".*.*.partial"):
        if draft.name.split(".")[1] in tags:
            draft.unlink(missing_ok=True)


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
    except (MemoryError, DiskFullError):
        raise
    except Exception as error:
        kind = type(error) if isinstance(error, FileNotFoundError | PermissionError) else ValueError
        cause = getattr(error, "strerror", None) or str(error) or "it is damaged"
        raise kind(f"cannot read {path}: {cause}") from error


def write_text(path: FilePath, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="backslashreplace"))  # File names need not be Unicode.
