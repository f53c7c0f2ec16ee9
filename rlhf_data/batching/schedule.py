"""A run through epoch after epoch on one rank: where it stands, and that place as a state to save."""

import itertools
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import torch

from rlhf_data.batching.grouping import Batching
from rlhf_data.batching.mixture import Mixture
from rlhf_data.batching.order import Epoch
from rlhf_data.core.errors import SettingsError

STATE_VERSION = 1  # raise it with any change to the order that a state stands for

Step = tuple[Epoch, list[int]]  # rank `r` gets the epoch's rows from bound `r` to bound `r + 1`


@dataclass
class Schedule:
    data_key: str
    mixture: Mixture
    batching: Batching
    lengths: np.ndarray | None  # only if `batching.by_length`
    drop_last: bool
    infinite: bool
    given_ranks: tuple[int, int] | None

    epoch: int = 0  # of the batch last given out, unless one was set or loaded since
    position: int = 0  # the rows consumed of it, by all ranks together
    resuming: bool = False  # the place comes from a state, and no pass has gone on from it
    lent: bool = False  # to another loader, which leaves the place behind
    _epoch_is_set: bool = False
    _moves: int = 0  # a pass keeps the place only until something else moves it
    _counted: dict[tuple[int, int], int] = field(default_factory=dict)

    def ranks(self) -> tuple[int, int]:
        """This rank and the world size, looked up late, since a loader may be made before the process group."""
        if self.given_ranks is None and torch.distributed.is_available() and torch.distributed.is_initialized():
            return torch.distributed.get_rank(), torch.distributed.get_world_size()
        return self.given_ranks or (0, 1)

    def steps(self, number: int, position: int) -> Iterator[Step]:
        """The steps of one pass from this place. They do not move it."""
        world_size = self.ranks()[1]
        while True:
            epoch, bounds = self._plan(number), None
            for bounds in epoch.steps(position, world_size, self.drop_last):
                if len(set(bounds)) < len(bounds):
                    warnings.warn(
                        "The epoch ends with fewer rows than ranks, so some ranks get an empty batch. "
                        "Use drop_last=True or larger batches if your loop cannot take one.",
                        stacklevel=2,
                    )
                yield epoch, bounds
            if bounds is None and not position:
                message = (
                    f"An epoch has {epoch.size:,} rows, too few for a full batch on each of {world_size} rank(s). "
                    "Use smaller batches, or drop_last=False."
                )
                if self.infinite:
                    raise SettingsError(message)
                warnings.warn(message, stacklevel=2)
            if not self.infinite:
                return
            number, position = number + 1, 0

    def count_steps(self, epoch: int) -> int:
        if self.infinite:
            raise TypeError("An infinite loader has no length.")
        key = epoch if self.mixture.rotates else 0, self.ranks()[1]
        if key not in self._counted:
            self._counted = {key: self._plan(key[0]).count_steps(key[1], self.drop_last)}
        return self._counted[key]

    def begin(self) -> tuple[Iterator[Step], Iterator[Step]]:
        """Start a pass. Returns its steps twice: to run ahead on, and to take as batches are given out."""
        if self.position and (not self.resuming or (not self._epoch_is_set and self._is_over())):
            self._move(self.epoch + 1, 0)
        self._moves += 1
        ahead, behind = itertools.tee(self.steps(self.epoch, self.position))
        return ahead, self._taking(behind, self._moves)

    def set_epoch(self, epoch: int) -> None:
        if not (self.resuming and epoch == self.epoch):
            self._move(epoch, 0)
        self._epoch_is_set = True
        self._moves += 1

    def save(self) -> dict[str, Any]:
        if self.lent:
            raise SettingsError(
                "Another loader, such as the one from Accelerate's prepare, has been drawing these batches, so this "
                "one does not know the place. Iterate this loader itself: it divides the rows among the ranks."
            )
        place = {"epoch": self.epoch, "position": self.position}
        return {"version": STATE_VERSION, "data": self.data_key, "order": self._order(), **place}

    def load(self, state: Mapping[str, Any]) -> None:
        if not isinstance(state, Mapping) or "version" not in state or not isinstance(state.get("order"), Mapping):
            raise SettingsError("This is not a loader's state. Pass what state_dict() returned.")
        if state["version"] != STATE_VERSION:
            raise SettingsError(
                f"This loader state has version {state['version']}, and this release reads {STATE_VERSION}. "
                "Resume with the release that saved it."
            )
        if state.get("data") != self.data_key:
            raise SettingsError(
                f"This state is from another data set: the entry {state.get('data')}, not {self.data_key}. "
                "Open that entry, or start anew without the state."
            )
        ours, theirs = self._order(), state["order"]
        if changed := [name for name in {**ours, **theirs} if theirs.get(name) != ours.get(name)]:
            listed = "; ".join(f"{name} was {theirs.get(name)}, is {ours.get(name)}" for name in changed)
            raise SettingsError(f"This state is of another order ({listed}). Make the loader as it was made then.")
        epoch, position = state.get("epoch"), state.get("position")
        if not (isinstance(epoch, int) and isinstance(position, int) and epoch >= 0 <= position <= len(self.mixture)):
            raise SettingsError(f"This state is damaged: there is no position {position!r} in an epoch {epoch!r}.")
        self._move(epoch, position)
        self.resuming = True
        self._moves += 1

    def _taking(self, steps: Iterator[Step], moves: int) -> Iterator[Step]:
        for epoch, bounds in steps:
            if self._moves == moves:
                self._move(epoch.number, bounds[-1])
            yield epoch, bounds
        if self._moves == moves:
            self._move(self.epoch, self.position)  # a pass with no step has used up a loaded state too

    def _move(self, epoch: int, position: int) -> None:
        self.epoch, self.position = epoch, position
        self.resuming = self.lent = self._epoch_is_set = False

    def _plan(self, epoch: int) -> Epoch:
        return Epoch(self.mixture, self.batching, self.lengths, epoch)

    def _is_over(self) -> bool:
        return next(self._plan(self.epoch).steps(self.position, self.ranks()[1], self.drop_last), None) is None

    def _order(self) -> dict[str, Any]:
        """What a position counts in. A batch's size and layout matter only where lengths shape the order."""
        order: dict[str, Any] = asdict(self.batching) if self.batching.by_length else {}
        order.pop("kind", None)
        return order | {"shuffle": self.batching.shuffle, "seed": self.mixture.seed, "rows": list(self.mixture.counts)}
