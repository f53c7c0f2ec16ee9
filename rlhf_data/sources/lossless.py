"""Rows as a `datasets.Dataset` for a hook, with every column of every row and each value as it is."""

import json
import os
from typing import Any

import datasets
import orjson
import pyarrow as pa

from rlhf_data.sources import limits

_ARROW_NESTING = 30


class Lossless:
    """A column that Arrow would refuse or retype becomes a `Json` feature.

    When `Dataset.map` writes such a column anew, it rounds floats and parses any string that is valid JSON, so that
    `"1.50"` comes back as 1.5. The two methods tell those changes from the hook's own.
    """

    def __init__(self, rows: list[dict[str, Any]]) -> None:
        arrays = {}
        self._after: dict[str, dict[str, Any]] = {}  # column -> a value's JSON -> what `map` makes of it
        self._before: dict[str, dict[str, Any]] = {}  # the other way, where that has one answer
        for name in dict.fromkeys(name for row in rows for name in row):
            values = [row.get(name) for row in rows]
            arrays[name] = _exact_array(values)
            if arrays[name] is None:
                texts = [json.dumps(value) for value in values]
                arrays[name] = pa.array([None if text == "null" else text for text in texts], pa.json_())
                self._learn(name, dict(zip(texts, values, strict=True)))
        # Its own fingerprint would hash the whole table.
        self.dataset = datasets.Dataset(pa.table(arrays), fingerprint=os.urandom(8).hex())

    def _learn(self, name: str, values: dict[str, Any]) -> None:
        feature = datasets.Json()
        for text, value in values.items():
            try:
                after = json.loads(feature.encode_example(value) or "null")
            except (ValueError, OverflowError, RecursionError):
                continue
            if (after_text := json.dumps(after)) != text:
                self._after.setdefault(name, {})[text] = after
                if after_text not in values:
                    self._before.setdefault(name, {})[after_text] = value

    def as_mapped(self, row: dict[str, Any]) -> dict[str, Any]:
        """An input row as it comes out of a `map` that changes nothing."""
        return _replaced(row, self._after)

    def restored(self, row: dict[str, Any]) -> dict[str, Any]:
        """An output row without what `map` did to its values."""
        return _replaced(row, self._before)


def _replaced(row: dict[str, Any], changes: dict[str, dict[str, Any]]) -> dict[str, Any]:
    names = changes.keys() & row.keys()
    return {**row, **{name: changes[name].get(json.dumps(row[name]), row[name]) for name in names}} if names else row


def _exact_array(values: list[Any]) -> Any:
    kinds = set(map(type, values)) - {type(None)}
    is_nested = bool(kinds & {dict, list})
    if len(kinds) > 1 or (is_nested and limits.too_deep(values, _ARROW_NESTING)):
        return None
    try:
        array = pa.array(values)
        return array if not is_nested or orjson.dumps(array.to_pylist()) == orjson.dumps(values) else None
    except (pa.ArrowException, OverflowError, TypeError):
        return None
