"""Arrays to TensorDicts, and single rows back to a batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from tensordict import NonTensorData, NonTensorStack, TensorDict

from rlhf_data.batching.gather import IGNORE, Arrays
from rlhf_data.core.errors import SettingsError


def to_tensordict(arrays: Arrays, shape: tuple[int, ...]) -> TensorDict:
    """Wrap the arrays without copying them."""
    return TensorDict({key: _wrap(value, shape) for key, value in arrays.items()}, batch_size=shape)


def _wrap(value: Any, shape: tuple[int, ...]) -> Any:
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value)
    if isinstance(value, dict):
        return to_tensordict(value, shape)
    if isinstance(value, list) and value:
        return NonTensorStack(*value)
    return NonTensorData(value, batch_size=shape)


def pad_and_stack(rows: Sequence[TensorDict], kind: str, pad_id: int) -> TensorDict:
    """Make a padded batch of what the rows hold now, so that they may be edited or come from several data sets."""
    if not rows:
        raise SettingsError("There are no rows to collate.")
    keys = list(rows[0].keys(include_nested=True))
    if any(set(row.keys(include_nested=True)) != set(keys) for row in rows):
        raise SettingsError("These rows have different keys. Prepare their sources together, as one data set.")
    fills = {"input_ids": pad_id, "attention_mask": 0, "labels": IGNORE, "answer_ids": pad_id, "answer_mask": 0}

    def name(key: str | tuple[str, ...]) -> str:
        return key[-1] if isinstance(key, tuple) else key.removeprefix("chosen_").removeprefix("rejected_")

    tokens = [key for key in keys if name(key) in fills and getattr(rows[0].get(key), "ndim", 0) == 1]
    batch = TensorDict(batch_size=[len(rows)])
    for key in keys:
        values = [row.get(key) for row in rows]
        if key in tokens:
            width = max(len(row.get(other)) for other in tokens if name(other) == name(key) for row in rows)
            left = kind == "prompt" and not name(key).startswith("answer_")
            sides = [(width - len(value), 0) if left else (0, width - len(value)) for value in values]
            values = [torch.nn.functional.pad(v, s, value=fills[name(key)]) for v, s in zip(values, sides, strict=True)]
        if isinstance(values[0], torch.Tensor):
            batch.set(key, torch.stack(values))
        elif not isinstance(values[0], TensorDict):
            batch.set(key, NonTensorStack(*values))
    return batch
