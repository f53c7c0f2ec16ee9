"""How long the rows are, and what each `max_length` would keep."""

from typing import Any

import numpy as np

from rlhf_data.auditing.rows import Rows
from rlhf_data.core.example import Flag

_MOST_BINS = 32


def row_lengths(rows: Rows) -> np.ndarray:
    """The length that `max_length` bounds, `[rows]`."""
    return rows.prompt if rows.store.kind == "prompt" else rows.prompt + np.maximum(rows.first, rows.second)


def histograms(rows: Rows) -> dict[str, dict[str, Any]]:
    """Per part, and for whole rows. The responses share their bins, so that they can be compared."""
    responses = dict(zip(rows.viewer.response_names, (rows.first, rows.second), strict=False))
    result = {"prompt": _histogram(rows.prompt, rows.prompt)}
    if responses:
        together = np.concatenate(list(responses.values()))
        result |= {name: _histogram(lengths, together) for name, lengths in responses.items()}
    if rows.store.kind != "prompt":
        result["row"] = _histogram(row_lengths(rows), row_lengths(rows))
    return result


def max_length_candidates(rows: Rows) -> list[dict[str, Any]]:
    """For round numbers, the present limit and the longest row: how many rows fit whole, dropped ones included.

    A row that was cut no longer knows its length, so it fits none of them.
    """
    entry = rows.store.entry
    dropped = np.fromiter((row["length"] for row in entry.dropped() if "length" in row), np.int64)
    lengths = np.sort(np.concatenate([row_lengths(rows)[~rows.has(Flag.CUT)], dropped]))
    current = entry.description["settings"]["max_length"]
    limits = set() if current is None else {current}
    if len(lengths):
        shortest, median, longest = (int(lengths[at]) for at in (0, len(lengths) // 2, -1))
        powers = [1 << power for power in range(longest.bit_length())]
        limits |= {longest, *(power for power in powers if power >= shortest)}
        limits |= {3 * power for power in powers if median <= 3 * power < longest}  # finer where the choice lies
    fits = {limit: int(lengths.searchsorted(limit, side="right")) for limit in sorted(limits)}
    return [
        {
            "max_length": limit,
            "rows_kept": kept,
            "share": kept / (len(rows) + len(dropped)),
            "current": limit == current,
        }
        for limit, kept in fits.items()
    ]


def _histogram(lengths: np.ndarray, scale: np.ndarray) -> dict[str, Any]:
    """Bin `i` holds the lengths from `i * bin_width` up. The last also holds the outliers beyond it."""
    top = int(np.quantile(scale, 0.995, method="higher"))
    width = 1 << (top // _MOST_BINS).bit_length()
    counts = np.bincount(np.minimum(lengths, top) // width, minlength=top // width + 1)
    ranks = np.quantile(lengths, [0, 0.5, 0.9, 0.99, 1], method="inverted_cdf").tolist()
    summary = dict(zip(("min", "p50", "p90", "p99", "max"), ranks, strict=True))
    return {**summary, "mean": float(lengths.mean()), "bin_width": width, "counts": counts.tolist()}
