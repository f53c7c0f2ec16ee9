"""One data file: what format it is in, its digest, and its chunks."""

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import PurePosixPath
from typing import Any

import xxhash

from rlhf_data.core.errors import SourceError
from rlhf_data.host.digest import Memo, digest_json
from rlhf_data.sources import limits, model
from rlhf_data.sources.blobs import Blob, blocks, changed, damaged, open_zip, read_errors
from rlhf_data.sources.formats import streams
from rlhf_data.sources.model import Chunk, File

_PACKED = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz")
_LINES = (".jsonl", ".ndjson")
_BINARY = (".parquet", ".pq", ".arrow", ".feather", ".ipc", ".xlsx", ".xlsm", ".zip")
SUFFIXES = (*_LINES, ".json", ".csv", ".tsv", ".tab", *_BINARY)
_MAGIC = {
    b"PAR1": "parquet",
    b"ARROW1": "arrow",
    b"\xff\xff\xff\xff": "arrow stream",
    b"PK\x03\x04": "zip",
    b"PK\x05\x06": "zip",
}
_REFUSED = {
    b"version https://git-lfs": "is a Git LFS pointer, not the data. Run `git lfs pull` in its repository.",
    b"<!doctype html": "is a web page, not data. Use the link to the raw file.",
    b"<html": "is a web page, not data. Use the link to the raw file.",
    b"\xd0\xcf\x11\xe0": "is an old .xls workbook, or has a password. Save it as .xlsx or CSV UTF-8.",
}


def suffix_of(name: str) -> str:
    """The suffix that tells the format: `.jsonl` for `Pairs.JSONL.gz`."""
    path = PurePosixPath(name.lower())
    return (path.with_suffix("") if path.suffix in _PACKED else path).suffix


def format_of(blob: Blob) -> str:
    """The content decides. The name only helps with text, so renaming a file rarely changes its digest."""
    suffix = suffix_of(blob.name)
    return blob.remember(f"format {suffix}", lambda: _sniff(blob, suffix))


def _sniff(blob: Blob, suffix: str) -> str:
    streams.refuse_a_bomb(blob)
    with streams.content(blob) as stream:
        head = stream.read(512)
    for start, cause in _REFUSED.items():
        if head.lstrip().lower().startswith(start):
            raise SourceError(f"{blob.name} {cause}")
    form = next((form for magic, form in _MAGIC.items() if head.startswith(magic)), None)
    if form == "zip":
        with streams.seekable(blob).open() as file:
            names = open_zip(file, blob.name).namelist()
        if "content.xml" in names or "xl/workbook.bin" in names:
            raise SourceError(f"{blob.name} is a spreadsheet in a format that is not read. Save it as .xlsx or CSV.")
        return "xlsx" if "[Content_Types].xml" in names else "zip"
    if form:
        return form
    if head[257:262] == b"ustar":
        raise SourceError(f"{blob.name} is a tar archive. Unpack it, and name the folder.")
    if suffix in _BINARY and not head.lstrip().startswith((b"{", b"[")):
        raise damaged(blob.name, f"it does not start as a {suffix} file does" if head else "it is empty")
    form = _text_format(blob, suffix)
    if form == "csv" and b"\0\0" in head and json.detect_encoding(head).startswith("utf-8"):
        raise SourceError(
            f"{blob.name} is in no format that is read: JSON Lines, JSON, Parquet, Arrow, CSV, TSV or xlsx."
        )
    return "compressed lines" if form == "lines" and streams.is_compressed(blob) else form


def _text_format(blob: Blob, suffix: str) -> str:
    """JSON Lines is "lines", or "text lines" if it needs decoding first. Other JSON is "document", the rest "csv"."""
    top: list[str] = []
    with streams.text(blob, newline="") as stream:
        encoding = stream.encoding  # type: ignore[attr-defined]
        for line in islice(iter(lambda: stream.readline(limits.ROW_BYTES), ""), 10_000):
            top += [] if line.isspace() else [line]
            if len(top) == 20 or len(line) == limits.ROW_BYTES or (top[1:] and sum(map(len, top)) > 1 << 20):
                break
    if suffix not in (*_LINES, ".json") and top and not _looks_like_json(top, suffix):
        return "csv"
    if not _has_a_row_a_line(top, suffix):
        return "document"
    ends_in_returns = len(top) > 1 and not any(line.endswith("\n") for line in top)
    return "lines" if encoding.startswith("utf-8") and not ends_in_returns else "text lines"


def _looks_like_json(top: list[str], suffix: str) -> bool:
    start = "".join("".join(line[:100] for line in top[:3]).split())
    return start.startswith(('{"', '[{"')) or (suffix not in SUFFIXES and any(map(_is_row, top)))


def _has_a_row_a_line(top: list[str], suffix: str) -> bool:
    """Any line may be broken, the first too, and an array may have a row on each of its lines."""
    start = next((line.strip() for line in top if line.lstrip().startswith(("{", "["))), None)
    if start is None:
        return True
    if len(top) == 1:
        return suffix in _LINES and start[0] == "{"
    rows = [line.rstrip() for line in top if _is_row(line)]
    if start.endswith(("[", "{")) or (start[0] == "[" and start[-1] != "]"):
        is_closed = any(line.lstrip().startswith("]") for line in top)
        return not is_closed and any(row.endswith("}") for row in rows)
    return bool(rows) or (suffix in _LINES and start[0] == "{" and top[1][0] not in ' \t"}')


def _is_row(line: str) -> bool:
    try:
        return line.startswith("{") and bool(json.loads(line.rstrip().removesuffix(",")))
    except (ValueError, RecursionError):
        return False


class DataFile:
    """Nothing is read until it is asked for, so the files of other splits cost nothing."""

    def __init__(self, blob: Blob, memo: Memo, name: str, sheet: str | None = None) -> None:
        self.blob, self.memo, self.name, self.sheet = blob, memo, name, sheet
        self._cuts: list[Any] | None = None

    @cached_property
    def form(self) -> str:
        return format_of(self.blob)

    @cached_property
    def content_digest(self) -> str:
        if self.form == "lines":
            return self.blob.remember(f"lines {model.CHUNK_BYTES}", self._hash_lines)
        return self.blob.remember("bytes", self._hash)

    @property
    def digest(self) -> list[Any]:
        return [self.form, self.content_digest, self.sheet]

    def _hash(self) -> str:
        state = xxhash.xxh3_128()
        with read_errors(self.name), self.blob.open() as file:
            for block in blocks(file):
                state.update(block)
        return state.hexdigest()

    def _hash_lines(self) -> str:
        """The digest is made of the chunks' digests, so one pass gives both. The list is kept apart, as it grows."""
        from rlhf_data.sources.formats import jsonl

        with read_errors(self.name), self.blob.open() as file:
            self._cuts = list(jsonl.cuts(file))
        digest = digest_json(self._cuts)
        if self.blob.path:
            self.memo.put(["cuts", digest], self._cuts)
        return digest

    def file(self) -> File:
        return File(self.name, self.blob.size, self._chunks)

    def _chunks(self) -> Iterator[Chunk]:
        from rlhf_data.sources.formats import jsonl

        blob = self.blob
        if self.form == "lines" and blob.path:
            digest, start = self.content_digest, 0
            self._cuts = self._cuts or self.memo.get(["cuts", digest])
            if self._cuts is None and self._hash_lines() != digest:
                raise changed(self.name)
            for part, size, kept in self._cuts or ():
                yield jsonl.LineRange(part, size, blob.path, self.name, start, kept)
                start += size
        elif self.form in _MAGIC.values() and self.form != "zip":
            from rlhf_data.sources.formats import columnar

            yield from _within(columnar.chunks(blob, self.form, self.content_digest), blob)
        else:
            yield from _within(self._text_chunks(), blob)

    def _text_chunks(self) -> Iterator[Chunk]:
        from rlhf_data.sources.formats import document, jsonl, tables, workbook

        if self.form in ("lines", "compressed lines"):
            with streams.content(self.blob) as stream:
                yield from jsonl.stream_chunks(stream)
        elif self.form == "text lines":
            with streams.text(self.blob, newline=None) as text:
                yield from jsonl.stream_chunks(text)
        elif self.form == "document":
            with streams.text(self.blob, newline=None) as text:
                yield from jsonl.line_chunks(document.lines(text, self.name))
        elif self.form == "csv":
            yield from jsonl.line_chunks(tables.lines(self.blob))
        elif self.form == "xlsx":
            for title in [self.sheet] if self.sheet else workbook.sheets(self.blob):
                yield from jsonl.line_chunks(workbook.lines(self.blob, title))
        else:
            raise SourceError(f"{self.name} is a zip inside another file. Unpack the outer one.")


def _within(chunks: Iterator[Any], blob: Blob) -> Iterator[Chunk]:
    """Give chunks their share of the file's size. It is an estimate, as rows change size on the way."""
    size, packed = blob.size, streams.is_compressed(blob)
    for chunk in chunks:
        share = min(size, chunk.size // 3 if packed else chunk.size)
        size -= share
        yield replace(chunk, size=share)
