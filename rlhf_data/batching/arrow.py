"""An entry as a stream of Arrow record batches, in bounded memory and without torch.

| Stored kind | Columns, each a list of int32 |
|---|---|
| pair | `prompt_ids`, `chosen_ids`, `rejected_ids` |
| prompt | `prompt_ids`, and `answer_ids` if there are answers |
| unpaired, sft | `prompt_ids`, `completion_ids` |

Then come `row_id`, `margin`, `desirable` and the kept columns, as in a batch. If any response holds tokens with no
loss, each side has a `chosen_loss_mask` (and so on) as long as its ids.
"""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from rlhf_data.batching.gather import COLUMN_DTYPES, Rows, kept_columns, starts_of
from rlhf_data.cache.store import Store
from rlhf_data.core.errors import SettingsError
from rlhf_data.core.example import Flag

_TOKENS_PER_BATCH = 1 << 21
_ROWS_PER_BATCH = 16_384


def record_batches(store: Store, whole: bool = False) -> pa.RecordBatchReader:
    """Every row in order. With `whole`, each response has its prompt in front and there is no `prompt_ids`."""
    sides = {"pair": ("chosen", "rejected"), "prompt": ("answer",) * store.has_answers}.get(store.kind, ("completion",))
    masked = has_gaps(store)
    types = _column_types(store)

    def convert(ids: np.ndarray) -> pa.RecordBatch:
        rows = Rows(store, ids)
        columns = {} if whole else {"prompt_ids": _ids(rows, [0])}
        for side, name in enumerate(sides):
            columns[f"{name}_ids"] = _ids(rows, [0, 1 + side] if whole else [1 + side])
        if masked:
            columns |= zip((f"{name}_loss_mask" for name in sides), _loss_masks(rows, len(sides), whole), strict=True)
        if taken := sorted(columns.keys() & store.column_types.keys()):
            raise SettingsError(f"The kept column {taken[0]!r} has the name of a column of tokens. Rename it.")
        for name, values in (rows.values() | kept_columns(store, ids)).items():
            if name in types and types[name] is None:
                texts = [json.dumps(value, ensure_ascii=False) for value in values]
                columns[name] = pa.array(texts, pa.string())
            else:
                columns[name] = pa.array(values, types.get(name))
        return pa.record_batch(columns)

    return pa.RecordBatchReader.from_batches(convert(np.arange(0)).schema, map(convert, _chunks(store)))


def has_gaps(store: Store) -> bool:
    """Whether any response holds tokens with no loss."""
    return any((store.locate(ids)[0]["flags"] & Flag.GAPS).any() for ids in _chunks(store))


def _chunks(store: Store) -> Iterator[np.ndarray]:
    ends, start = store.lengths.sum(axis=1).cumsum(), 0
    while start < len(ends):
        stop = min(int(ends.searchsorted(ends[start] + _TOKENS_PER_BATCH, side="right")), start + _ROWS_PER_BATCH)
        yield np.arange(start, stop)
        start = stop


def _lists(values: np.ndarray, lengths: np.ndarray) -> pa.Array:
    return pa.ListArray.from_arrays(np.append(0, lengths.cumsum()).astype(np.int32), values)


def _ids(rows: Rows, parts: list[int]) -> pa.Array:
    lengths = rows.lengths[parts].T
    return _lists(rows.join(rows.starts[parts].T, lengths).astype(np.int32), lengths.sum(axis=1))


def _loss_masks(rows: Rows, sides: int, whole: bool) -> list[pa.Array]:
    runs = np.zeros((sides, len(rows), 2), np.int64)  # of zeros, then of ones
    runs[..., 0], runs[..., 1] = rows.lengths[0] * whole, rows.lengths[1 : 1 + sides]
    mask = np.tile(np.array([0, 1], np.int8), sides * len(rows)).repeat(runs.ravel())
    rows.clear_gaps(mask, starts_of(runs.ravel()).reshape(runs.shape)[..., 1], 0)
    lists = _lists(mask, runs.sum(axis=2).ravel())
    return [lists.slice(side * len(rows), len(rows)) for side in range(sides)]


def _column_types(store: Store) -> dict[str, Any]:
    """The Arrow type of each kept column that is no number, or None where only JSON text can hold its values."""
    types: dict[str, Any] = {name: pa.null() for name, kind in store.column_types.items() if kind not in COLUMN_DTYPES}
    for ids in _chunks(store) if types else ():
        for name, values in store.columns(ids).items():
            if types.get(name) is not None:
                try:
                    both = [pa.schema({name: found}) for found in (types[name], pa.array(values).type)]
                    types[name] = pa.unify_schemas(both, promote_options="permissive").field(name).type
                except (pa.ArrowException, OverflowError):
                    types[name] = None
    return types
