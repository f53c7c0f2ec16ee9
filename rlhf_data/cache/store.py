"""Read an entry of tokens with numpy alone. Everything is mapped; nothing is loaded or written."""

import os
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import orjson

from rlhf_data.cache.entry import DESCRIPTION, Entry
from rlhf_data.cache.shard import ROW, SECTIONS, SHARDS
from rlhf_data.core.errors import CacheError
from rlhf_data.core.example import Example, Gap, Outline
from rlhf_data.host import locks
from rlhf_data.host.mapping import map_files, release_pages

SELECTION = "selection.bin"


class Store:
    """Rows are addressed by `ids`, an int64 array `[n]` of row ids from 0 to `len(store) - 1`."""

    def __init__(self, entry: Entry) -> None:
        description = entry.description
        if description["type"] != "tokens":
            raise CacheError(f"{entry.path} is derived from the entry {description['parent']}. Open that one.")
        self.entry = entry
        self.kind: str = description["kind"]  # "pair", "prompt", "unpaired" or "sft"
        self.pad_id: int = description["tokenizer"]["pad_id"]
        self.eos_id: int | None = description["tokenizer"]["eos_id"]
        self.vocab_size: int = description["tokenizer"]["vocab_size"]
        self.has_margin: bool = description["has_margin"]
        self.has_answers: bool = description["has_answers"]
        self.column_types: dict[str, str] = description["column_types"]  # "bool", "int", "float" or "object"
        locks.share(entry.path / DESCRIPTION, self)  # tells `prune` to leave it

        self._shards = description["shards"]
        sizes = np.array([[shard["sections"][name] for name in SECTIONS] for shard in self._shards], np.int64)
        paths = [entry.path / SHARDS / f"{shard['key']}.bin" for shard in self._shards]
        try:
            self._bytes, bases = map_files(paths, sizes.sum(axis=1).tolist())
        except OSError as error:
            hint = " Each shard takes a map, so raise vm.max_map_count." if len(paths) > 60_000 else ""
            raise CacheError(f"Cannot map {error.filename}: {error.strerror}.{hint}") from None
        ends = bases[:, None] + np.cumsum(sizes, axis=1)
        self._begin = dict(zip(SECTIONS, (ends - sizes).T, strict=True))  # section -> byte in `_bytes`, `[shards]`
        self._end = dict(zip(SECTIONS, ends.T, strict=True))
        self._counts = sizes[:, 0] // ROW.itemsize
        self._firsts = np.cumsum(self._counts) - self._counts
        self._table = self._bytes.view(ROW)
        self.tokens: np.ndarray = self._bytes.view(description["token_dtype"])  # flat; index it by `locate`
        self._selection = None
        if SELECTION in description["files"]:
            self._selection = np.memmap(entry.path / SELECTION, "<i8", "r").view(np.ndarray)

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> "Store":
        return cls(Entry.open(path))

    def __reduce__(self) -> tuple[Any, ...]:
        return Store.open, (self.entry.path,)

    def __len__(self) -> int:
        return self.entry.description["report"]["rows_kept"]

    def locate(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the `ROW` records `[n]`, and where each row starts in `tokens`, int64 `[n]`.

        From there lie `prompt`, `first` and `second` tokens, back to back.
        """
        shards, places = self._places(ids)
        rows = self._table.take(self._begin["rows"][shards] // ROW.itemsize + places)
        return rows, self._begin["tokens"][shards] // self.tokens.itemsize + rows["start"]

    @cached_property
    def lengths(self) -> np.ndarray:
        """Every row's prompt, first and second length, int32 `[rows, 3]`."""
        tables = [self._section("rows", shard).view("<i4").reshape(-1, 8) for shard in range(len(self._shards))]
        lengths = np.concatenate([table[:, 1:4] for table in tables])
        return lengths if self._selection is None else lengths[self._selection]

    @property
    def source_sizes(self) -> list[int]:
        """Rows kept of each source. Row ids run through the sources in this order."""
        return [source["rows_kept"] for source in self.entry.report.sources]

    def parts(self, row_id: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """One row's prompt, first and second ids."""
        (row,), (start,) = self.locate(np.array([row_id]))
        a, b, c = start + np.cumsum([row["prompt"], row["first"], row["second"]], dtype=np.int64)
        return self.tokens[start:a], self.tokens[a:b], self.tokens[b:c]

    def gaps(self, ids: np.ndarray) -> list[list[Gap]]:
        """Each row's spans with no loss inside its responses. Only rows with `Flag.GAPS` have any."""
        return [[tuple(gap) for gap in gaps] for gaps, _ in self._extras(ids)]

    def columns(self, ids: np.ndarray) -> dict[str, list[Any]]:
        """The kept columns, as JSON values."""
        kept = [columns or {} for _, columns in self._extras(ids)] if self.column_types else []
        return {name: [row.get(name) for row in kept] for name in self.column_types}

    def origin(self, row_id: int) -> tuple[str, int]:
        """The file and line that a row came from."""
        ids = np.array([row_id])
        shard = self._shards[self._places(ids)[0][0]]
        return shard["file"], shard["lines_before"] + int(self.locate(ids)[0]["line"][0])

    def saved_text(self, ids: np.ndarray) -> Iterator[Example | Outline | None]:
        """What each row keeps of its text beside its ids. Rising ids unpack each shard once."""
        import zstandard

        current, saved = None, {}
        for shard, place in zip(*(array.tolist() for array in self._places(ids)), strict=True):
            if shard != current:
                current, packed = shard, self._section("text", shard).tobytes()
                saved = {row: rest for row, *rest in orjson.loads(zstandard.decompress(packed))} if packed else {}
            match saved.get(place):
                case [prompt, responses, tools, template_kwargs]:
                    yield Example(0, prompt, tuple(responses), tools, template_kwargs)
                case [outline]:
                    yield tuple(outline)
                case _:
                    yield None

    def release(self) -> None:
        """Give back the pages that were read, so that a scan of a large entry does not pile up in memory."""
        release_pages(self._bytes)

    def _places(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's shard and its place there."""
        stored = ids if self._selection is None else self._selection[ids]
        shards = self._firsts.searchsorted(stored, side="right") - 1
        return shards, stored - self._firsts[shards]

    def _section(self, name: str, shard: int) -> np.ndarray:
        return self._bytes[self._begin[name][shard] : self._end[name][shard]]

    def _extras(self, ids: np.ndarray) -> Iterator[Any]:
        shards, places = self._places(ids)
        for shard, place in zip(shards.tolist(), places.tolist(), strict=True):
            bounds = self._section("rows", shard).view(ROW)["extra"][place : place + 2].tolist()
            extra = self._section("extras", shard)[bounds[0] : bounds[1] if len(bounds) > 1 else None]
            yield orjson.loads(extra.data) if len(extra) else ([], None)
