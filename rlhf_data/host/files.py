"""Writing files so that a reader sees all of one or none of it."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def sync(path: Path) -> None:
    """Put a file's bytes, or a folder's names, on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove(path: Path) -> None:
    """Delete a file or folder if it is there. A link is removed, never followed."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def aside(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a hidden name beside `path` to write a file or folder to. It becomes `path` only on success.

    Unlike `tempfile`'s, what is made there has the permissions that the umask gives. What is not `durable` may be
    garbage after a power cut, so its reader must check it.
    """
    draft = path.with_name(f".{path.name}.{os.urandom(6).hex()}.part")
    try:
        yield draft
        if durable:
            sync(draft)
        os.replace(draft, path)
    finally:
        remove(draft)
