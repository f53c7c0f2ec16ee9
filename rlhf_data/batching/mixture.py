"""Which row stands at each position of an epoch, before any grouping by length."""

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from numbers import Real
from typing import Any

import numpy as np

from rlhf_data.batching.shuffling import shuffled
from rlhf_data.core.errors import SettingsError


class Mixture:
    """An epoch draws `counts[s]` different rows of the `sizes[s]` that source `s` has. No seed, no shuffling."""

    def __init__(self, sizes: Sequence[int], counts: Sequence[int], seed: int | None) -> None:
        self.sizes, self.counts, self.seed = list(sizes), list(counts), seed

    def __len__(self) -> int:
        return sum(self.counts)

    @property
    def rotates(self) -> bool:
        """Whether epochs differ in their rows, and not only in order."""
        return any(0 < count < size for size, count in zip(self.sizes, self.counts, strict=True))

    def ids(self, epoch: int, start: int, stop: int) -> np.ndarray:
        """The row ids at these positions, int64 `[stop - start]`."""
        ids, places, positions = np.empty(stop - start, np.int64), np.arange(stop - start), np.arange(start, stop)
        total, first = len(self), 0
        for source, (size, count) in enumerate(zip(self.sizes, self.counts, strict=True)):
            if count == total:
                ids[places] = first + self._draws(source, epoch, positions)
                break
            # A source takes evenly spaced positions of those that are left, so every stretch has the same mix.
            earlier = positions * count // total
            taken = (positions + 1) * count // total > earlier
            ids[places[taken]] = first + self._draws(source, epoch, earlier[taken])
            places, positions = places[~taken], (positions - earlier)[~taken]
            total, first = total - count, first + size
        return ids

    def _draws(self, source: int, epoch: int, draws: np.ndarray) -> np.ndarray:
        size, count = self.sizes[source], self.counts[source]
        if self.seed is not None:
            draws = shuffled(draws, count, "rows", self.seed, epoch, source)
        if count in (0, size):
            return draws
        # Each epoch goes on round one circle of the source's rows, so all are seen before any is seen again.
        draws = (draws + epoch * count % size) % size
        return draws if self.seed is None else shuffled(draws, size, "circle", self.seed, source)


def weighted_counts(sources: Sequence[Mapping[str, Any]], weights: Any) -> list[int]:
    """The most rows of each of a report's `sources` that stand in the ratio of `weights`, with no row twice."""
    names = [source["name"] for source in sources]
    wanted = f"source_weights needs a number for each source, as a list or by name. The sources are {names}."
    if isinstance(weights, Mapping):
        if set(weights) != set(names):
            raise SettingsError(wanted)
        weights = [weights[name] for name in names]
    weights = weights.tolist() if hasattr(weights, "tolist") else weights
    if not isinstance(weights, Sequence) or len(weights) != len(names):
        raise SettingsError(wanted)
    if not all(isinstance(weight, Real) and 0 <= float(weight) < math.inf for weight in weights) or not any(weights):
        raise SettingsError(f"source_weights must be finite numbers from 0 up, and not all 0, but are {weights}.")
    shares = [Fraction(float(weight)) for weight in weights]
    for source, share in zip(sources, shares, strict=True):
        if share and not source["rows_kept"]:
            raise SettingsError(f"No row of {source['name']} was kept. Give it the weight 0.")
    scale = min(source["rows_kept"] / share for source, share in zip(sources, shares, strict=True) if share)
    return [max(1, round(share * scale)) if share else 0 for share in shares]
