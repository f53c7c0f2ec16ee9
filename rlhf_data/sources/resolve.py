"""Turn what the user named into `Source`s."""

import os
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson

from rlhf_data.core.errors import SourceError
from rlhf_data.core.example import Dropped
from rlhf_data.host.digest import Memo, digest_bytes
from rlhf_data.sources import model
from rlhf_data.sources.model import File, Records, Source


@dataclass(frozen=True)
class Lines:
    digest: str
    size: int
    data: bytes

    def read(self) -> Records:
        rows, broken, lines = [], [], self.data.removesuffix(b"\n").split(b"\n")
        for number, line in enumerate(lines, 1):
            try:
                rows.append((number, orjson.loads(line)))
            except ValueError as error:
                if line.strip():
                    broken.append(Dropped(number, "malformed", str(error)))
        return Records(rows, broken, len(lines))


def _rows(source: Any, split: str) -> list[Any]:
    if not isinstance(source, str | os.PathLike):
        return list(source[split] if isinstance(source, dict) else source)
    import pyarrow as pa
    import pyarrow.parquet as pq

    path = Path(source)
    if path.suffix == ".zip":
        archive = zipfile.ZipFile(path)
        names = [name for name in archive.namelist() if f"/{split}/" in name and name.endswith(".arrow")]
        return [row for name in names for row in pa.ipc.open_stream(archive.read(name)).read_all().to_pylist()]
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()
    return orjson.loads(path.read_bytes()) if path.suffix == ".json" else list(map(orjson.loads, path.open("rb")))


def _open(source: Any, split: str, memo: Memo, hook: Any) -> Source:
    named = isinstance(source, str | os.PathLike)
    name = Path(source).name if named else "rows"
    if named and not os.path.isfile(source):
        raise SourceError(f"There is no file {source}.")
    if name.endswith(".jsonl") and not hook:

        def chunks() -> Iterator[Lines]:
            with open(source, "rb") as file:
                while data := file.read(model.CHUNK_BYTES) + file.readline():
                    yield Lines(digest_bytes(data), len(data), data)

        return Source(name, memo.of_file(Path(source)), lambda: [File(name, os.path.getsize(source), chunks)])
    rows = _rows(source, split)
    if hook:
        import datasets

        rows = list(hook(datasets.Dataset.from_list(rows)))
    data = b"\n".join(map(orjson.dumps, rows))
    chunk = Lines(digest_bytes(data), len(data), data)
    return Source(name, chunk.digest, lambda: [File(name, len(data), lambda: iter([chunk]))])


def open_sources(
    source: Any,
    *,
    split: str,
    memo: Memo,
    config: str | None = None,
    revision: str | None = None,
    storage_options: dict[str, Any] | None = None,
    hook: Any = None,
    hook_version: str | None = None,
) -> list[Source]:
    several = isinstance(source, list | tuple) and not isinstance(source[0], dict)
    return [_open(one, split, memo, hook) for one in (source if several else [source])]


def list_splits(source: Any, *, memo: Memo, **_: Any) -> list[str]:
    if str(source).endswith(".zip"):
        return sorted({Path(name).parent.name for name in zipfile.ZipFile(source).namelist() if ".arrow" in name})
    return list(source) if isinstance(source, dict) else ["train"]
