"""The DataLoader: its options, its place in the order, and the way of a batch from a worker to the caller."""

import itertools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict
from torch.utils.data import DataLoader

from rlhf_data.batching.dataset import TokenizedDataset
from rlhf_data.batching.delivery import Collate, EveryRank, Workers
from rlhf_data.batching.grouping import Batching
from rlhf_data.batching.mixture import Mixture, weighted_counts
from rlhf_data.batching.order import Epoch
from rlhf_data.core.errors import SettingsError
from rlhf_data.core.settings import check_count

STATE_VERSION = 1  # raise it with any change to the order that a state stands for

Step = tuple[Epoch, list[int]]


class BatchLoader(DataLoader):
    """Batches of a `TokenizedDataset`, in an order that is a pure function of seed, epoch and position.

    `batch_size` counts rows (pairs) on one rank in every layout, and is 1 if neither it nor `max_tokens` is given.
    `rank` and `world_size` are read from `torch.distributed` whenever they are needed, unless they are given.
    """

    def __init__(
        self,
        data: TokenizedDataset,
        batch_size: int | None = None,
        *,
        shuffle: bool = False,
        seed: int = 0,
        drop_last: bool = False,
        infinite: bool = False,
        max_tokens: int | None = None,
        group_by_length: bool = False,
        source_weights: Sequence[float] | Mapping[str, float] | None = None,
        layout: str = "padded",
        pack_width: int | None = None,
        pad_to_multiple_of: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        device: torch.device | str | int | None = None,
        num_workers: int = 0,
        pin_memory: bool = False,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        multiprocessing_context: Any = None,
        worker_init_fn: Any = None,
        timeout: float = 0,
    ) -> None:
        for name, value in (("seed", seed), ("rank", rank), ("num_workers", num_workers)):
            check_count(name, value, least=0)
        check_count("world_size", world_size)
        if (rank is None) != (world_size is None) and world_size != 1:
            raise SettingsError("Give both rank and world_size, or neither to take them from torch.distributed.")
        if rank is not None and world_size is not None and rank >= world_size:
            raise SettingsError(f"rank must be from 0 to {world_size - 1} with world_size={world_size}, not {rank}.")
        self._given_ranks = None if world_size is None else (int(rank or 0), int(world_size))
        self._batching = Batching(
            kind=data.store.kind,
            layout=layout,
            batch_size=1 if batch_size is None and max_tokens is None else batch_size,
            max_tokens=max_tokens,
            pack_width=pack_width,
            pad_to_multiple_of=pad_to_multiple_of,
            group_by_length=bool(group_by_length),
            shuffle=bool(shuffle),
        )
        sizes = counts = [len(data)]
        if source_weights is not None:
            sizes, counts = data.store.source_sizes, weighted_counts(data.report.sources, source_weights)
        self._data, self._mixture = data, Mixture(sizes, counts, int(seed or 0) if shuffle else None)
        self._lengths = data.store.lengths if self._batching.by_length else None
        self.infinite, self.device = infinite, None if device is None else torch.device(device)
        self._collate = Collate(data, self._batching)
        super().__init__(
            data,
            batch_sampler=EveryRank(self),
            collate_fn=self._collate,
            num_workers=num_workers,
            pin_memory=pin_memory,
            prefetch_factor=prefetch_factor,
            persistent_workers=persistent_workers,
            multiprocessing_context=multiprocessing_context,
            worker_init_fn=worker_init_fn,
            timeout=timeout,
            generator=torch.Generator(),  # or torch would draw its workers' seed from the global one
        )
        # torch blanks these beside a batch sampler, and refuses to set them later.
        vars(self).update(batch_size=self._batching.batch_size, drop_last=bool(drop_last))
        self._workers: Workers | None = None
        self._counted: dict[tuple[int, int], int] = {}
        self._pass = object()  # the only iterator that may move the place
        self._epoch, self._position = 0, 0  # the epoch of the last batch given out, and the rows consumed of it
        self._resuming = False  # the place comes from a state, and no pass has started from it
        self._epoch_is_set = False
        self._lent = False  # to another loader, which leaves the place behind
        if self._lengths is not None and max_tokens:
            _warn_of_long_rows(self._batching.alone(self._lengths), max_tokens)

    @property
    def epoch(self) -> int:
        """The epoch of the batch last given out, or the one that was set or loaded."""
        return self._epoch

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch. If a state of this very epoch was just loaded, it goes on from there."""
        check_count("epoch", epoch, least=0)
        if not (self._resuming and epoch == self._epoch):
            self._epoch, self._position, self._resuming = int(epoch), 0, False
        self._epoch_is_set, self._pass = True, object()

    def state_dict(self) -> dict[str, Any]:
        """The place after the batch last given out, as JSON values. It is the same on every rank."""
        if self._lent:
            raise SettingsError(
                "Another loader, such as the one from Accelerate's prepare, has been drawing these batches, so this "
                "one does not know the place. Iterate this loader itself: it divides the rows among the ranks."
            )
        return {**self._identity(), "epoch": self._epoch, "position": self._position}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass start at the batch after `state`. The world size may differ."""
        ours = self._identity()
        if not isinstance(state, Mapping) or not isinstance(state.get("version"), int):
            raise SettingsError("This is not a loader's state. Pass what state_dict() returned.")
        if state["version"] != STATE_VERSION:
            raise SettingsError(
                f"This loader state has version {state['version']}, and this release reads {STATE_VERSION}. "
                "Resume with the release that saved it."
            )
        if state.get("data") != ours["data"]:
            raise SettingsError(
                f"This state is from another data set: the entry {state.get('data')}, not {ours['data']}. "
                "Open that entry, or start anew without the state."
            )
        theirs = state["order"] if isinstance(state.get("order"), Mapping) else {}
        if changed := [name for name in {**ours["order"], **theirs} if theirs.get(name) != ours["order"].get(name)]:
            listed = ", ".join(f"{name} was {theirs.get(name)}, is {ours['order'].get(name)}" for name in changed)
            raise SettingsError(f"This state is of another order ({listed}). Make the loader as it was made then.")
        epoch, position = state.get("epoch"), state.get("position")
        if not (isinstance(epoch, int) and isinstance(position, int) and epoch >= 0 <= position <= len(self._mixture)):
            raise SettingsError(f"This state is damaged: there is no position {position!r} in an epoch {epoch!r}.")
        self._epoch, self._position, self._pass = epoch, position, object()
        self._resuming, self._epoch_is_set, self._lent = True, False, False

    def __len__(self) -> int:
        """The batches that each rank gets in a whole epoch. Under `max_tokens` that can vary with the epoch."""
        if self.infinite:
            raise TypeError("An infinite loader has no length.")
        epoch = self._epoch
        if self._batching.max_tokens and not self._epoch_is_set and self._is_over():
            epoch += 1
        return self._count_steps(epoch)

    def __iter__(self) -> Iterator[TensorDict]:  # type: ignore[override]
        if self._position and (not self._resuming or (not self._epoch_is_set and self._is_over())):
            self._epoch, self._position = self._epoch + 1, 0
        self._pass = object()
        self._resuming = self._resuming and self._position > 0
        return self._deliver(self._steps(self._epoch, self._position), self._pass)

    def _deliver(self, steps: Iterator[Step], this_pass: object) -> Iterator[TensorDict]:
        """Workers run ahead on their own copy of the steps. The place moves only when the caller gets a batch."""
        rank = self._ranks()[0]
        steps, ahead = itertools.tee(steps)
        wanted = (epoch.ids(bounds[rank], bounds[rank + 1]) for epoch, bounds in ahead)
        batches: Iterator[TensorDict] = map(self._collate.gather, wanted)
        if self.num_workers or self.pin_memory:
            self._workers = self._workers or Workers(self, self._collate)
            batches = self._workers.run(wanted)
        for batch, (epoch, bounds) in zip(batches, steps, strict=True):
            if self._pass is this_pass:
                self._epoch, self._position = epoch.number, bounds[-1]
                self._resuming = self._epoch_is_set = self._lent = False
            yield batch if self.device is None else batch.to(self.device, non_blocking=self.pin_memory or None)
        if self._pass is this_pass:
            self._resuming = self._epoch_is_set = False

    def _steps(self, number: int, position: int) -> Iterator[Step]:
        world_size = self._ranks()[1]
        while True:
            epoch, bounds = self._plan(number), None
            for bounds in epoch.steps(position, world_size, self.drop_last):
                if len(set(bounds)) < len(bounds):
                    warnings.warn(_EMPTY_BATCH, stacklevel=2)
                yield epoch, bounds
            if bounds is None and not position:
                raise SettingsError(
                    f"An epoch has {epoch.size:,} rows, too few for a full batch on each of {world_size} rank(s). "
                    "Use smaller batches, or drop_last=False."
                )
            if not self.infinite:
                return
            number, position = number + 1, 0

    def _plan(self, epoch: int) -> Epoch:
        return Epoch(self._mixture, self._batching, self._lengths, epoch)

    def _count_steps(self, epoch: int) -> int:
        key = epoch, self._ranks()[1]
        if key not in self._counted:
            self._counted = {key: self._plan(epoch).count_steps(key[1], self.drop_last)}
        return self._counted[key]

    def _is_over(self) -> bool:
        steps = self._plan(self._epoch).steps(self._position, self._ranks()[1], self.drop_last)
        return self._position > 0 and next(steps, None) is None

    def _ranks(self) -> tuple[int, int]:
        if self._given_ranks is None and torch.distributed.is_available() and torch.distributed.is_initialized():
            return torch.distributed.get_rank(), torch.distributed.get_world_size()
        return self._given_ranks or (0, 1)

    def _identity(self) -> dict[str, Any]:
        """What a position counts in. A batch's size and layout matter only where lengths shape the order."""
        order: dict[str, Any] = asdict(self._batching) if self._batching.by_length else {}
        order |= {"shuffle": self._batching.shuffle, "seed": self._mixture.seed, "rows": list(self._mixture.counts)}
        order.pop("kind", None)
        return {"version": STATE_VERSION, "data": self._data.store.entry.key, "order": order}


_EMPTY_BATCH = (
    "The epoch ends with fewer rows than ranks, so some ranks get an empty batch. "
    "Use drop_last=True or larger batches if your loop cannot take one."
)


def _warn_of_long_rows(slots: np.ndarray, max_tokens: int) -> None:
    if count := int((slots > max_tokens).sum()):
        warnings.warn(
            f"{count:,} row(s) need more than max_tokens={max_tokens:,}, up to {slots.max():,} slots, and each gets a "
            "batch of its own. To keep to the budget, raise it or prepare the data with a smaller max_length.",
            stacklevel=4,
        )
