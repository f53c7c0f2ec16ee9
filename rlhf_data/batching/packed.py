"""The two layouts of pairs that have no batch dimension: packed and flat.

In both, `segment_ids` say whose a token is. For the pair at place `i` of `row_id`, `3i + 1` is its shared prompt,
`3i + 2` its chosen side and `3i + 3` its rejected side. Padding is 0. The flat layout shares nothing, so there
each side's segment includes its own copy of the prompt.
"""

import numpy as np

from rlhf_data.batching.gather import IGNORE, Arrays, Rows, round_up, starts_of
from rlhf_data.batching.packing import Groups, arrange


def packed(rows: Rows, pack_width: int | None, multiple: int = 1) -> Arrays:
    """The token keys, int64 `[rows, width]`. A pair lies in one row: prompt, chosen, rejected."""
    lengths = rows.lengths.T  # `[pair, part]`
    sizes = lengths.sum(axis=1)
    groups, width = arrange(sizes.tolist(), pack_width, multiple)
    begins = beginnings(groups, sizes, width)[:, None] + lengths.cumsum(axis=1) - lengths
    positions = lengths[:, :1] * np.array([0, 1, 1])  # both responses follow the prompt
    segments = np.arange(1, 3 * len(rows) + 1).reshape(-1, 3)
    arrays = _lay(rows, rows.starts.T, lengths, begins, positions, segments, len(groups) * width)
    arrays["labels"][arrays["segment_ids"] % 3 == 1] = IGNORE
    rows.clear_gaps(arrays["labels"], begins[:, 1:].T, IGNORE)
    return {key: array.reshape(len(groups), width) for key, array in arrays.items()}


def flat(rows: Rows, multiple: int = 1) -> Arrays:
    """The token keys, int64 `[1, tokens]`, and what FlashAttention needs. Each pair is chosen, then rejected."""
    parts = [0, 1, 0, 2]
    lengths = rows.lengths[parts].T  # `[pair, 4]`
    total = int(lengths.sum())
    slots = round_up(total, multiple)
    begins = starts_of(lengths.ravel()).reshape(-1, 4)
    positions = lengths[:, :1] * np.array([0, 1, 0, 1])
    segments = 3 * np.arange(len(rows))[:, None] + np.array([2, 2, 3, 3])
    arrays = _lay(rows, rows.starts[parts].T, lengths, begins, positions, segments, slots)
    arrays["labels"][spread(begins[:, ::2], lengths[:, ::2])] = IGNORE
    rows.clear_gaps(arrays["labels"], begins[:, 1::2].T, IGNORE)
    # Padding up to a multiple is a sequence of its own, since the kernels write nothing outside of one.
    arrays["position_ids"][total:] = np.arange(slots - total)
    bounds = np.append(begins[:, ::2], sorted({total, slots})).astype(np.int32)
    longest = int(np.diff(bounds).max(initial=0))
    return {
        **{key: array[None] for key, array in arrays.items()},
        "cu_seq_lens_q": bounds,
        "cu_seq_lens_k": bounds.copy(),
        "max_length_q": longest,
        "max_length_k": longest,
    }


def beginnings(groups: Groups, sizes: np.ndarray, width: int) -> np.ndarray:
    """Where each item starts in the flattened `[rows, width]`, `[items]`."""
    begins, size_of = [0] * len(sizes), sizes.tolist()
    for row, group in enumerate(groups):
        begin = row * width
        for item in group:
            begins[item] = begin
            begin += size_of[item]
    return np.array(begins, np.int64)


def spread(firsts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Count up from each first number for its length, end to end."""
    lengths = lengths.ravel()
    return (firsts.ravel() - starts_of(lengths)).repeat(lengths) + np.arange(lengths.sum())


def _lay(
    rows: Rows,
    starts: np.ndarray,
    lengths: np.ndarray,
    begins: np.ndarray,
    positions: np.ndarray,
    segments: np.ndarray,
    slots: int,
) -> Arrays:
    """Copy runs of tokens from `starts` in the store to `begins` in arrays `[slots]`. Every token gets a label."""
    places, tokens = spread(begins, lengths), rows.join(starts, lengths).astype(np.int64)
    arrays = {}
    for key, padding, values in (
        ("input_ids", rows.store.pad_id, tokens),
        ("position_ids", 0, spread(positions, lengths)),
        ("labels", IGNORE, tokens),
        ("segment_ids", 0, segments.ravel().repeat(lengths.ravel())),
    ):
        arrays[key] = np.full(slots, padding, np.int64)
        arrays[key][places] = values
    return arrays
