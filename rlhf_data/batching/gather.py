"""Copy some rows' tokens, loss masks and other values out of the store. Every layout starts from these."""

from typing import Any

import numpy as np

from rlhf_data.cache.store import Store
from rlhf_data.core.example import Flag

IGNORE = -100  # the label of a token with no loss
COLUMN_DTYPES = {"bool": np.bool_, "int": np.int64, "float": np.float32}

# A batch before it is a TensorDict: arrays, lists of other values (one a row), integers, and nested batches.
Arrays = dict[str, Any]


def round_up(width: Any, multiple: int) -> Any:
    return -(-width // multiple) * multiple


def starts_of(lengths: np.ndarray) -> np.ndarray:
    """Where each piece starts when they are laid end to end."""
    return lengths.cumsum() - lengths


class Rows:
    """The rows `ids`, int64 `[n]`. Each has three parts: 0 is the prompt, 1 and 2 are the responses."""

    def __init__(self, store: Store, ids: np.ndarray) -> None:
        self.store, self.ids = store, ids
        self.records, start = store.locate(ids)
        self.lengths = np.empty((3, len(ids)), np.int64)  # `[part, row]`, as is `starts`
        self.lengths[0], self.lengths[1], self.lengths[2] = (self.records[p] for p in ("prompt", "first", "second"))
        self.starts = self.lengths.cumsum(axis=0) - self.lengths + start

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def has_gaps(self) -> bool:
        return any(flags & Flag.GAPS for flags in self.records["flags"].tolist())

    def join(self, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """These runs of the store's tokens, end to end. One copy a run beats one index a token."""
        tokens = self.store.tokens.data
        runs = zip(starts.ravel().tolist(), (starts + lengths).ravel().tolist(), strict=True)
        return np.frombuffer(b"".join([tokens[start:stop] for start, stop in runs]), self.store.tokens.dtype)

    def clear_gaps(self, flat: np.ndarray, responses: np.ndarray, value: int) -> None:
        """Write `value` over the tokens with no loss. Responses start in `flat` at `responses`, `[sides, n]`."""
        (gapped,) = (self.records["flags"] & Flag.GAPS).nonzero()
        if len(gapped):
            for row, gaps in zip(gapped.tolist(), self.store.gaps(self.ids[gapped]), strict=True):
                for side, start, stop in gaps:
                    first = responses[side, row]
                    flat[first + start : first + min(stop, self.lengths[1 + side, row])] = value

    def values(self) -> Arrays:
        """What the store has once per row, `[n]`, but for the kept columns."""
        store = self.store
        values: Arrays = {"row_id": self.ids.copy()}
        if store.has_margin:
            margin = self.records["margin"]
            values["margin"] = np.where(np.isnan(margin), np.float32(0), margin)  # no score asks for no margin
        if store.kind == "unpaired":
            values["desirable"] = (self.records["flags"] & Flag.DESIRABLE) != 0
        return values


def kept_columns(store: Store, ids: np.ndarray) -> Arrays:
    """Numbers and booleans as arrays `[n]`, and any other column as a list."""
    dtypes = {name: COLUMN_DTYPES.get(kind) for name, kind in store.column_types.items()}
    columns = store.columns(ids).items() if dtypes else ()
    return {name: values if dtypes[name] is None else np.array(values, dtypes[name]) for name, values in columns}
