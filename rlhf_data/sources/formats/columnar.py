"""Parquet and Arrow files, and Arrow's values as JSON values."""

import json
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson
import pyarrow as pa

from rlhf_data.core.errors import SourceError
from rlhf_data.core.example import Dropped
from rlhf_data.host.digest import digest_file, digest_json, stamp
from rlhf_data.sources import limits, model
from rlhf_data.sources.blobs import Blob, changed, damaged
from rlhf_data.sources.formats import streams
from rlhf_data.sources.formats.jsonl import broken_line, line_chunks, line_of
from rlhf_data.sources.model import Chunk, Records

_BATCH_ROWS = 128
_CHUNK_ROWS = 8192  # Parquet's stated sizes count a repeated text once, so they alone would not bound a chunk
_END_OF_STREAM = (b"\xff\xff\xff\xff\0\0\0\0", b"\0" * 8)


@contextmanager
def _arrow_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise damaged(name, error) from None


def _batches(file: Any, form: str, group: int = 0) -> Iterator[Any]:
    """Record batches from the start of a group: one of Parquet's row groups, or one of Arrow's own batches."""
    if form == "parquet":
        import pyarrow.parquet as pq

        # A buffer makes it read page by page, where a row group can be the whole file.
        reader = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True)
        for number in range(group, reader.num_row_groups):
            stated = reader.metadata.row_group(number)
            rows = min(_BATCH_ROWS, 1 + (8 << 20) * stated.num_rows // max(1, stated.total_byte_size))
            yield from reader.iter_batches(rows, row_groups=[number], use_threads=False)
    elif form == "arrow":
        reader = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(use_threads=False))
        yield from map(reader.get_batch, range(group, reader.num_record_batches))
    else:
        yield from pa.ipc.open_stream(file, options=pa.ipc.IpcReadOptions(use_threads=False))


def _groups(file: Any, form: str, name: str) -> list[tuple[int, int]]:
    """The rows and bytes in each group."""
    size = file.size()
    if form == "parquet":
        import pyarrow.parquet as pq

        metadata = pq.ParquetFile(file).metadata
        groups = [
            (group.num_rows, group.total_byte_size) for group in map(metadata.row_group, range(metadata.num_row_groups))
        ]
    else:
        if form == "arrow stream" and file.read_at(8, max(0, size - 8)) not in _END_OF_STREAM:
            raise damaged(name, "the Arrow stream has no end mark")
        file.seek(0)
        groups = [(batch.num_rows, batch.nbytes) for batch in _batches(file, form)]
    if any(size > 4 * limits.ROW_BYTES * max(rows, 1) for rows, size in groups):  # too large to decode and then drop
        raise SourceError(f"In {name}, {limits.row_too_large()}. Take such rows out.")
    limits.check_expansion(name, size, sum(size for _, size in groups))
    return groups


def chunks(blob: Blob, form: str, digest: str) -> Iterator[Chunk]:
    plain = streams.seekable(blob)
    if plain.path is None:
        with plain.open() as raw, _arrow_errors(blob.name):
            file = pa.PythonFile(raw, "r")
            _groups(file, form, blob.name)
            file.seek(0)
            yield from line_chunks(line for batch in _batches(file, form) for line in lines_of(batch))
        return
    blob.check_unchanged()
    seen = stamp(Path(plain.path))[2:]
    with _arrow_errors(blob.name), pa.memory_map(plain.path) as file:
        groups = _groups(file, form, blob.name)
    total = sum(rows for rows, _ in groups)

    def chunk(start: int, stop: int, group: int, group_start: int) -> Chunk:
        share = blob.size * stop // total - blob.size * start // total
        place = _Place(str(plain.path), blob.name, form, digest, total, tuple(seen))
        return RowRange(digest_json([digest, start, stop]), share, place, start, stop, group, group_start)

    start, at, weight, first = 0, 0, 0.0, (0, 0)
    for number, (rows, size) in enumerate(groups):
        group_start, each = at, max(size / max(rows, 1), model.CHUNK_BYTES / _CHUNK_ROWS)
        while at < group_start + rows:
            if at == start and form != "arrow stream":  # a stream can only be read from its top
                first = number, group_start
            count = min(group_start + rows - at, max(1, round((model.CHUNK_BYTES - weight) / each)))
            at, weight = at + count, weight + count * each
            if weight + each > model.CHUNK_BYTES or at == total:
                yield chunk(start, at, *first)
                start, weight = at, 0.0


@dataclass(frozen=True)
class _Place:
    path: str
    name: str
    form: str
    digest: str
    rows: int
    stamp: tuple[int, ...]  # without device and inode, which differ between the nodes of a cluster


class _Cursor:
    """An open file. A worker's next chunk lies further on, so it decodes a large group once, not once a chunk."""

    def __init__(self, place: _Place, group: int, position: int) -> None:
        self.place, self.position, self.process = place, position, os.getpid()
        try:
            self.stamp = stamp(Path(place.path))
            # A node may have a copy of its own.
            if tuple(self.stamp[2:]) != place.stamp and digest_file(Path(place.path)) != place.digest:
                raise changed(place.name)
            self.batches = _batches(pa.OSFile(place.path), place.form, group)
        except OSError as error:
            raise model.out_of_reach(place.name, error) from None
        self.rest: Any = None

    def take(self, start: int, stop: int) -> Iterator[Any]:
        while self.position < stop:
            batch = next(self.batches, None) if self.rest is None else self.rest
            if batch is None:
                raise damaged(self.place.name, "it has fewer rows than it states")
            first, count = self.position, min(batch.num_rows, stop - self.position)
            self.rest = batch.slice(count) if count < batch.num_rows else None
            self.position += count
            if self.position > start:
                skipped = max(0, start - first)
                yield batch.slice(skipped, count - skipped)

    def is_fresh(self) -> bool:
        return os.path.exists(self.place.path) and stamp(Path(self.place.path)) == self.stamp


_open = threading.local()


@dataclass(frozen=True)
class RowRange:
    """Rows that the worker reads from the file by itself."""

    digest: str
    size: int
    place: _Place
    start: int
    stop: int
    group: int  # that reading can start from
    group_start: int

    def read(self) -> Records:
        cursor, _open.cursor = getattr(_open, "cursor", None), None
        usable = cursor and (cursor.place, cursor.process) == (self.place, os.getpid()) and cursor.is_fresh()
        if not cursor or not usable or not self.group_start <= cursor.position <= self.start:
            cursor = _Cursor(self.place, self.group, self.group_start)
        records, size = Records([], [], 0), 0
        try:
            with _arrow_errors(self.place.name):
                for batch in cursor.take(self.start, self.stop):
                    size += batch.nbytes
                    if size > limits.EXPANSION_BYTES:
                        raise SourceError(
                            f"{self.place.name} expands past the limit of {limits.EXPANSION_BYTES >> 20} MiB in "
                            f"{self.stop - self.start} rows. If it is real data, save it as JSON Lines."
                        )
                    for line, row in enumerate(rows_of(batch), records.lines + 1):
                        if type(row) is dict:
                            records.rows.append((line, row))
                        else:
                            records.broken.append(Dropped(line, *row))
                    records.lines += batch.num_rows
        finally:
            if not cursor.is_fresh():
                raise changed(self.place.name)
        _open.cursor = cursor if self.stop < self.place.rows else None
        return records


def lines_of(batch: Any) -> Iterator[bytes]:
    for start in range(0, batch.num_rows, 1024):
        for row in rows_of(batch.slice(start, 1024)):
            yield line_of(row) if type(row) is dict else broken_line(*row)


def rows_of(batch: Any) -> list[Any]:
    """Each row as a dict of JSON values, or as the reason and detail for dropping it."""
    try:
        if batch.nbytes <= limits.ROW_BYTES:
            batch.validate()
            rows = batch.to_pylist()
            for name, column in zip(batch.schema.names, batch.columns, strict=True):
                if convert := _converter(column):
                    for row in rows:
                        row[name] = None if row[name] is None else convert(row[name])
            return rows
        problem = "too_large", limits.row_too_large()
    except pa.ArrowException:
        raise
    except (ValueError, OverflowError, RecursionError) as error:  # text that is not UTF-8, a date out of range
        problem = "malformed", f"a value cannot be read: {error}"[:200]
    if batch.num_rows < 2:
        return [problem] * batch.num_rows
    return rows_of(batch.slice(0, batch.num_rows // 2)) + rows_of(batch.slice(batch.num_rows // 2))


def _converter(array: Any) -> Callable[[Any], Any] | None:
    """What makes a JSON value of an item of this array, or None if it is one already, as is usual."""
    kind, types = array.type, pa.types
    if isinstance(kind, pa.JsonType):
        return lambda text: orjson.loads(line_of(json.loads(text)))
    if types.is_dictionary(kind):
        return _converter(array.dictionary)
    if types.is_map(kind):
        return lambda items: _through_json(dict(items))
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        convert = _converter(array.flatten())
        return convert and (lambda items: [None if item is None else convert(item) for item in items])
    if types.is_struct(kind):
        # A struct has every key that any row has, and null where this one had none.
        children = array.flatten()
        inner = {field.name: _converter(child) for field, child in zip(kind, children, strict=True)}
        if not any(inner.values()) and all(child.null_count == array.null_count for child in children):
            return None
        return lambda item: {key: (inner[key] or _same)(value) for key, value in item.items() if value is not None}
    if types.is_floating(kind):
        return lambda number: number if number - number == 0 else None
    plain = (types.is_string, types.is_large_string, types.is_integer, types.is_boolean, types.is_null)
    return None if any(test(kind) for test in plain) else _through_json


def _same(value: Any) -> Any:
    return value


def _through_json(value: Any) -> Any:
    return orjson.loads(line_of(value))
