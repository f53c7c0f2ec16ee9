"""A file's bytes, wherever they lie: on a disk, in a zip, or in a temporary file."""

import io
import os
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import IO, Any

from rlhf_data.core.errors import SourceError
from rlhf_data.host.digest import Memo, stamp
from rlhf_data.sources import limits, model

BLOCK = 1 << 18  # stays in the processor's cache between being read and being hashed


def changed(name: str) -> SourceError:
    return SourceError(f"{name} changed while it was read. Let its writer finish, then run again.")


def blocks(stream: IO[bytes]) -> Iterator[bytes]:
    while block := stream.read(BLOCK):
        yield block


@contextmanager
def read_errors(name: str) -> Iterator[None]:
    """Name the file, whatever the disk or a decompressor has to say about it."""
    try:
        yield
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise SourceError(f"Cannot read {name}: {error.strerror}. Check the path and its permissions.") from None
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile) as error:
        raise damaged(name, error) from None


def damaged(name: str, cause: object) -> SourceError:
    return SourceError(f"{name} is cut off or damaged ({str(cause).strip()[:200]}). Download or export it again.")


class Blob:
    name: str  # with no folder of this machine and no credentials
    size: int
    path: str | None = None  # set if another process can open it by itself

    def open(self) -> IO[bytes]:
        raise NotImplementedError

    def remember(self, purpose: str, compute: Callable[[], Any]) -> Any:
        """`compute()`, a JSON value, which need not be called again while the bytes stay the same."""
        if purpose not in self._known:
            self._known[purpose] = self._recall(purpose, compute)
        return self._known[purpose]

    @cached_property
    def _known(self) -> dict[str, Any]:
        return {}

    def _recall(self, purpose: str, compute: Callable[[], Any]) -> Any:
        """Ask a memo that outlives this process, if there is a way to tell that the bytes are the same."""
        return compute()

    def check_unchanged(self) -> None:
        """Raise if the bytes are not those that were first seen."""


class LocalFile(Blob):
    def __init__(self, path: Path, name: str, memo: Memo) -> None:
        self.path, self.name, self.memo = os.path.abspath(path), name, memo
        with read_errors(name):
            self.stamp = stamp(path)
        self.size = self.stamp[2]

    def open(self) -> IO[bytes]:
        return open(str(self.path), "rb")

    def _recall(self, purpose: str, compute: Callable[[], Any]) -> Any:
        with read_errors(self.name):
            return self.memo.of_file(Path(str(self.path)), f"{purpose} {model.VERSION}", lambda _: compute())

    def check_unchanged(self) -> None:
        try:
            if stamp(Path(str(self.path))) != self.stamp:
                raise changed(self.name)
        except OSError:
            raise changed(self.name) from None


class Archive:
    """A zip. Members are read in place and never unpacked under their names, so none can write anywhere."""

    def __init__(self, blob: Blob) -> None:
        self.blob = blob

    @cached_property
    def zip(self) -> zipfile.ZipFile:
        file = self.blob.open()
        weakref.finalize(self, file.close)
        return open_zip(file, self.blob.name)

    def members(self) -> dict[str, Blob]:
        def listing() -> dict[str, int]:
            return {info.filename: info.file_size for info in self.zip.infolist() if not info.is_dir()}

        members: dict[str, Blob] = {}
        for member, size in self.blob.remember("members", listing).items():
            path = PurePosixPath(member.replace("\\", "/"))
            if path.is_absolute() or ".." in path.parts:
                raise SourceError(f"{self.blob.name} holds {member!r}, a path outside the zip. Zip the files again.")
            members[str(path)] = _Member(self, member, str(path), size)
        return members


def open_zip(file: IO[bytes], name: str) -> zipfile.ZipFile:
    with read_errors(name):
        archive = zipfile.ZipFile(file)
    # A member gives no more than its stated size. The file's size is taken, since members may share their bytes.
    limits.check_expansion(name, file.seek(0, os.SEEK_END), sum(info.file_size for info in archive.infolist()))
    return archive


class _Member(Blob):
    def __init__(self, archive: Archive, member: str, name: str, size: int) -> None:
        self.archive, self.member, self.name, self.size = archive, member, name, size

    def open(self) -> IO[bytes]:
        try:
            return self.archive.zip.open(self.member)
        except RuntimeError as error:  # a password, or a method that Python lacks
            cause = "it has a password" if "password" in str(error) else str(error).lower()
            raise SourceError(
                f"Cannot read {self.name} in {self.archive.blob.name}: {cause}. Unzip it first."
            ) from None

    def _recall(self, purpose: str, compute: Callable[[], Any]) -> Any:
        return self.archive.blob.remember(f"{purpose} of {self.member}", compute)

    def check_unchanged(self) -> None:
        self.archive.blob.check_unchanged()


class Spool:
    """One temporary file that holds any number of blobs. It has no name, so even `kill -9` leaves nothing behind."""

    def __init__(self) -> None:
        self.end = 0

    @cached_property
    def descriptor(self) -> int:
        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (it lives as long as the spool)
        weakref.finalize(self, file.close)
        return file.fileno()

    def add(self, name: str, pieces: Iterable[bytes]) -> Blob:
        start = self.end
        for piece in pieces:
            rest = memoryview(piece)
            while rest:
                try:
                    written = os.pwrite(self.descriptor, rest, self.end)
                except OSError as error:
                    raise SourceError(
                        f"Cannot write a temporary copy of {name}: {error.strerror}. Set TMPDIR to a folder with room."
                    ) from None
                rest, self.end = rest[written:], self.end + written
        return _Spooled(self, name, start, self.end - start)


class _Spooled(Blob):
    def __init__(self, spool: Spool, name: str, start: int, size: int) -> None:
        self.spool, self.name, self.start, self.size = spool, name, start, size

    def open(self) -> IO[bytes]:
        return io.BufferedReader(_Window(self))


class _Window(io.RawIOBase):
    """Reads with a position of its own, so readers of one spool do not disturb each other."""

    def __init__(self, blob: _Spooled) -> None:
        self.blob, self.position = blob, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self.position = max(0, offset + (0, self.position, self.blob.size)[whence])
        return self.position

    def readinto(self, buffer: Any) -> int:
        room = memoryview(buffer)[: max(0, self.blob.size - self.position)]
        size = os.preadv(self.blob.spool.descriptor, [room], self.blob.start + self.position)
        self.position += size
        return size
