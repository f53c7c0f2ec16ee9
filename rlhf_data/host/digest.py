"""Content digests, and a memo that spares reading a file twice.

XXH3-128 runs at the speed of memory. It guards against accidents, not against someone who crafts collisions.
"""

import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import xxhash

from rlhf_data.core.errors import SourceError
from rlhf_data.host.files import aside


def digest_bytes(data: Any) -> str:
    return xxhash.xxh3_128_hexdigest(data)


def digest_json(value: Any) -> str:
    """Digest a JSON value. The order of an object's keys counts, as it does to a chat template."""
    return digest_bytes(json.dumps(value).encode())


def digest_file(path: Path) -> str:
    state = xxhash.xxh3_128()
    block = memoryview(bytearray(1 << 18))
    with open(path, "rb", buffering=0) as file:
        while size := file.readinto(block):
            state.update(block[:size])
    return state.hexdigest()


def stamp(path: Path) -> list[int]:
    """What changes whenever a file does. A program can set mtime back, but not ctime."""
    status = os.stat(path)
    return [status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]


class Memo:
    """Small JSON values that can always be worked out again, so a lost or unwritable one costs only time."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder

    def get(self, name: Any) -> Any:
        if self.folder is None:
            return None
        try:
            checksum, _, body = (self.folder / digest_json(name)).read_bytes().partition(b"\n")
        except OSError:
            return None
        return json.loads(body) if checksum == digest_bytes(body).encode() else None

    def put(self, name: Any, value: Any) -> None:
        if self.folder is None:
            return
        body = json.dumps(value).encode()
        with suppress(OSError):
            self.folder.mkdir(parents=True, exist_ok=True)
            with aside(self.folder / digest_json(name), durable=False) as draft:
                draft.write_bytes(digest_bytes(body).encode() + b"\n" + body)

    def of_file(self, path: Path, purpose: str = "digest", compute: Callable[[Path], Any] = digest_file) -> Any:
        """Return `compute(path)`, a JSON value, without calling it again while the file is unchanged."""
        name, before, started = [purpose, os.path.realpath(path)], stamp(path), time.time_ns()
        known = self.get(name)
        if known and known["stamp"] == before:
            return known["value"]
        value = compute(path)
        if stamp(path) != before:
            raise SourceError(f"{path} changed while it was read. Let its writer finish, then run again.")
        # A second write within one tick of the file system's clock would leave the stamp as it is.
        changed = before[-1]
        tick = 20_000_000 if changed % 1_000_000_000 else 2_000_000_000
        if started - changed > tick:
            self.put(name, {"stamp": before, "value": value})
        return value
