"""What an epoch would cost under each layout, from the rows' lengths alone and without torch."""

import numpy as np

from rlhf_data.batching.grouping import Batching
from rlhf_data.batching.mixture import Mixture
from rlhf_data.batching.order import Epoch
from rlhf_data.batching.packing import arrange

_MOST_ROWS = 131_072


def layout_costs(
    lengths: np.ndarray, kind: str, batch_size: int = 32, pack_width: int | None = None
) -> dict[str, dict[str, float]]:
    """The real `tokens`, the token `slots`, their `padding` as a fraction and the `slots_per_row` of each layout.

    `lengths` and `kind` are a `Store`'s. The layouts are "padded", "grouped" and, for pairs, "packed" and "flat".
    The slots are those of a loader's first epoch with `shuffle=True`. Past 131,072 rows, the padding is estimated
    from that many.
    """
    count = len(lengths)
    prompts, responses = int(lengths[:, 0].sum(dtype=np.int64)), int(lengths[:, 1:].sum(dtype=np.int64))
    options = {"padded": Batching(kind, "padded", batch_size, shuffle=True)}
    options["grouped"] = Batching(kind, "padded", batch_size, group_by_length=True, shuffle=True)
    if kind == "pair":
        options["packed"] = Batching(kind, "packed", batch_size, pack_width=pack_width, shuffle=True)
        options["flat"] = Batching(kind, "flat", batch_size, shuffle=True)
    costs = {}
    for name, batching in options.items():
        copies = 2 if kind == "pair" and name != "packed" else 1
        epoch = Epoch(Mixture([count], [count], seed=0), batching, lengths if batching.by_length else None, 0)
        sample = lengths[epoch.ids(0, min(count, max(1, _MOST_ROWS // batch_size) * batch_size))]
        tokens = copies * prompts + responses
        sampled_tokens = int((sample * np.array([copies, 1, 1])).sum())
        slots = _slots(batching, sample, batch_size) * tokens // max(1, sampled_tokens)
        padding = 1 - tokens / slots if slots else 0.0
        costs[name] = {"tokens": tokens, "slots": slots, "padding": padding, "slots_per_row": slots / max(1, count)}
    return costs


def _slots(batching: Batching, lengths: np.ndarray, batch_size: int) -> int:
    """The slots that these rows take, in batches in this order."""
    sizes, starts = batching.sizes(lengths), np.arange(0, len(lengths), batch_size)
    if batching.layout == "flat" or not len(lengths):
        return int(sizes.sum())
    if batching.layout == "padded":
        return int(np.maximum.reduceat(sizes, starts).sum(axis=1) @ np.diff(starts, append=len(sizes)))
    arranged = (arrange(sizes[start : start + batch_size].tolist(), batching.width) for start in starts.tolist())
    return sum(len(rows) * width for rows, width in arranged)
