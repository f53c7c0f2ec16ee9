"""JSON Lines, which is also the form in which rows from any other reader travel to a worker."""

import io
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import compress
from typing import IO, Any

import orjson
import xxhash

from rlhf_data.core.example import Dropped
from rlhf_data.host.digest import digest_bytes
from rlhf_data.sources import limits, model
from rlhf_data.sources.blobs import BLOCK, changed
from rlhf_data.sources.dialects.values import shown
from rlhf_data.sources.model import Records

# What stands for a row that is already known to be broken. No JSON text starts with this byte.
_BROKEN = b"\x00dropped "


@dataclass(frozen=True)
class Lines:
    """Lines that come with the chunk."""

    digest: str
    size: int
    data: bytes

    def read(self) -> Records:
        return parse(self.data)


@dataclass(frozen=True)
class LineRange:
    """Lines that the worker reads from the file by itself."""

    digest: str
    size: int
    path: str
    name: str
    start: int
    kept: int  # bytes to read: all but the end of a line that is over the limit

    def _bytes(self) -> bytes:
        try:
            with open(self.path, "rb") as file:
                file.seek(self.start)
                return file.read(self.kept)
        except OSError as error:
            raise model.out_of_reach(self.name, error) from None

    def read(self) -> Records:
        data = self._bytes()
        if digest_bytes(data) != self.digest:
            raise changed(self.name)
        return parse(data)

    def top(self) -> Records:
        """Its first rows alone, unchecked. The plan needs no more, and every worker waits for the plan."""
        data = replace(self, kept=min(self.kept, 1 << 20))._bytes()
        return parse(data[: data.rfind(b"\n") + 1])


def cuts(stream: IO[bytes]) -> Iterator[tuple[str, int, int]]:
    """Each chunk's digest, bytes spanned and bytes kept. It ends with the line in which `CHUNK_BYTES` falls."""
    block = memoryview(bytearray(BLOCK))
    while True:
        state, size = xxhash.xxh3_128(), 0
        while size < model.CHUNK_BYTES and (count := stream.readinto(block[: model.CHUNK_BYTES - size])):  # type: ignore[attr-defined]
            state.update(block[:count])
            size += count
        if not size:
            return
        end, skipped = _rest_of_line(stream)
        state.update(end)
        yield state.hexdigest(), size + len(end) + skipped, size + len(end)


def _rest_of_line(stream: IO[Any]) -> tuple[Any, int]:
    """The rest of the line, as far as shows that it is over the limit, and how much more of it was skipped."""
    end = piece = stream.readline(limits.ROW_BYTES + 2)
    skipped = 0
    while piece and piece[-1:] not in (b"\n", "\n"):
        piece = stream.readline(BLOCK)
        skipped += len(piece)
    return end, skipped


def stream_chunks(stream: IO[Any]) -> Iterator[Lines]:
    """The chunks of a stream of bytes or text that only this process can read."""
    while data := stream.read(model.CHUNK_BYTES):
        data += _rest_of_line(stream)[0]
        if isinstance(data, str):
            data = data.encode(errors="surrogatepass")
        yield Lines(digest_bytes(data), len(data), data)


def line_chunks(lines: Iterable[bytes]) -> Iterator[Lines]:
    """The chunks of rows that a reader has put on one line each. An empty line stands for no row."""
    batch, size = [], 0
    for line in lines:
        batch.append(line)
        size += len(line) + 1
        if size >= model.CHUNK_BYTES:
            yield _joined(batch)
            batch, size = [], 0
    if batch:
        yield _joined(batch)


def _joined(lines: list[bytes]) -> Lines:
    data = b"\n".join([*lines, b""])
    return Lines(digest_bytes(data), len(data), data)


def broken_line(reason: str, detail: str) -> bytes:
    return _BROKEN + json.dumps([reason, detail]).encode()


def line_of(row: Any) -> bytes:
    """A row of Python values as one line."""
    try:
        line = orjson.dumps(row, _plain, orjson.OPT_NON_STR_KEYS | orjson.OPT_SERIALIZE_NUMPY)
    except TypeError as error:
        if "64-bit" in str(error):
            return json.dumps(row, default=_plain).encode()
        if "Recursion" in str(error):
            return broken_line("malformed", "the row is nested too deeply")
        return broken_line("malformed", _SURROGATE if "surrogate" in str(error) else str(error))
    return line if len(line) <= limits.ROW_BYTES else broken_line("too_large", limits.row_too_large())


def _plain(value: Any) -> Any:
    """A JSON value for one that JSON lacks. What has no text becomes an object, so it is never taken for text."""
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return {"bytes": len(value)}
    if isinstance(value, Mapping | Decimal):
        return dict(value) if isinstance(value, Mapping) else str(value)
    for method in ("tolist", "isoformat"):
        if hasattr(value, method):
            return getattr(value, method)()
    return list(value) if isinstance(value, tuple) else {type(value).__name__: True}


_SURROGATE = "the text has a lone surrogate, as a cut emoji leaves, or bytes that are not UTF-8"


def parse(data: bytes) -> Records:
    lines = io.BytesIO(data).readlines()  # four times as fast as `split`
    if len(data) > limits.ROW_BYTES:
        too_large = broken_line("too_large", limits.row_too_large())
        lines = [too_large if len(line) > limits.ROW_BYTES + 1 else line for line in lines]
    rows, broken, loads = [], [], orjson.loads
    for number, line in compress(enumerate(lines, 1), map(b"\n".__ne__, lines)):
        try:
            row = loads(line)
        except ValueError as error:
            if not line.removeprefix(b"\xef\xbb\xbf").strip():
                continue
            row = _second_look(number, line.removesuffix(b"\n"), error)
        if type(row) is dict:
            rows.append((number, row))
        else:
            is_drop = type(row) is Dropped
            broken.append(row if is_drop else Dropped(number, "malformed", f"the row is {shown(row)}, not an object"))
    return Records(rows, broken, len(lines))


def _second_look(number: int, line: bytes, error: Any) -> Any:
    """Allow what Python and editors write beyond strict JSON: NaN, a byte order mark, a comma after the row."""
    if line.startswith(_BROKEN):
        try:
            reason, detail = json.loads(line[len(_BROKEN) :])
            return Dropped(number, str(reason), str(detail))
        except (ValueError, TypeError):
            pass
    try:
        row = json.loads(line.decode("utf-8-sig").rstrip().removesuffix(","), parse_constant=lambda _: None)
        json.dumps(row, ensure_ascii=False).encode()
    except UnicodeDecodeError:
        return Dropped(number, "malformed", "the line is not UTF-8 text; save the file as UTF-8")
    except UnicodeEncodeError:
        return Dropped(number, "malformed", _SURROGATE)
    except RecursionError:
        return Dropped(number, "malformed", "the row is nested too deeply")
    except ValueError:
        return Dropped(number, "malformed", f"not JSON: {error.msg}, at character {error.colno}")
    return row
