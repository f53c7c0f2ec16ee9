"""Where every row's tokens lie, and which rows, prompts and responses are the same.

Sameness is judged by 64-bit digests, so among a million rows a false match has a chance of one in ten million.
"""

import json
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from xxhash import xxh3_64_intdigest

from rlhf_data.cache.text import examples
from rlhf_data.core.example import Flag, Text
from rlhf_data.host.console import progress
from rlhf_data.inspection import Viewer

ODD = np.uint64(0x9E3779B97F4A7C15)  # multiplying by it spreads a number over all 64 bits
_ROWS_AT_ONCE = 1 << 14
_TOKENS_AT_ONCE = 1 << 17  # small enough for the processor's cache
_MOST_MOVED = 4  # tokens at a prompt's end that can merge with a response


class Rows:
    """A store's rows as columns, each `[rows]`."""

    def __init__(self, viewer: Viewer) -> None:
        self.viewer, self.store, self.tokens = viewer, viewer.store, viewer.store.tokens
        table, self.start = self.store.locate(np.arange(len(self.store)))
        self.prompt, self.first, self.second = (table[name].astype(np.int64) for name in ("prompt", "first", "second"))
        self.flags, self.prompt_size = table["flags"].copy(), table["prompt_size"].copy()

    def __len__(self) -> int:
        return len(self.start)

    def has(self, flag: int) -> np.ndarray:
        return (self.flags & flag).astype(bool)

    @property
    def responses(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Starts and lengths: of both responses of pairs, else of the one."""
        first = self.start + self.prompt
        return [(first, self.first), (first + self.first, self.second)][: 2 if self.store.kind == "pair" else 1]

    @cached_property
    def prompt_keys(self) -> np.ndarray:
        """Digests of the stored prompts. One whose end moved into the responses is also told by its size."""
        return self.digests((self.start, self.prompt)) ^ (self.prompt_size * self.has(Flag.MOVED) * ODD)

    @cached_property
    def sequence_keys(self) -> list[np.ndarray]:
        """Digests of the prompt joined to each response, which do not depend on where a pair was split."""
        keys = [self.digests((self.start, self.prompt + self.first))]
        return keys + [self.digests((self.start, self.prompt), second) for second in self.responses[1:]]

    @property
    def pair_keys(self) -> np.ndarray:
        """Digests of whole pairs, which tell chosen from rejected."""
        chosen, rejected = self.sequence_keys
        return chosen * ODD + rejected

    def digests(self, *runs: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        """Digest the tokens of one or more runs (starts `[n]`, lengths `[n]`) joined, uint64 `[n]`."""
        view, keys = self.tokens.data, np.empty(len(runs[0][0]), np.uint64)
        for at in range(0, len(keys), _ROWS_AT_ONCE):
            block = slice(at, at + _ROWS_AT_ONCE)
            pieces = [
                map(view.__getitem__, map(slice, starts[block].tolist(), (starts[block] + lengths[block]).tolist()))
                for starts, lengths in runs
            ]
            keys[block] = list(map(xxh3_64_intdigest, map(b"".join, zip(*pieces, strict=True))))
            self.store.release()
        return keys

    def gather(self, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """The tokens of these runs, back to back, `[lengths.sum()]`."""
        view = self.tokens.data
        joined = b"".join(map(view.__getitem__, map(slice, starts.tolist(), (starts + lengths).tolist())))
        self.store.release()
        return np.frombuffer(joined, self.tokens.dtype)

    def text_keys(self, ids: np.ndarray) -> np.ndarray:
        """Digests of these rows' prompts as text. A plain prompt equals one user turn that says the same."""
        keys = np.empty(len(ids), np.uint64)
        with progress("Comparing prompts as text", len(ids), " rows") as bar:
            for place, example in enumerate(examples(self.store, ids)):
                keys[place] = xxh3_64_intdigest(json.dumps(turns_of(example.prompt)).encode())
                bar.update()
        return keys


def turns_of(prompt: Text) -> list[tuple[str, str]]:
    return [("user", prompt)] if isinstance(prompt, str) else [(turn["role"], turn["content"]) for turn in prompt]


def blocks(lengths: np.ndarray) -> Iterator[slice]:
    """Cut runs of these lengths into groups that hold a bounded number of tokens."""
    cuts = np.flatnonzero(np.diff((np.cumsum(lengths) - lengths) // _TOKENS_AT_ONCE, prepend=-1)).tolist()
    return map(slice, cuts, [*cuts[1:], len(lengths)])


def firsts(keys: np.ndarray) -> np.ndarray:
    """Where each distinct key first occurs, in order."""
    return np.sort(np.unique(keys, return_index=True)[1])


def prompt_identities(sets: Sequence[Rows]) -> list[np.ndarray]:
    """Per set, a key for each row's prompt, comparable across sets that were tokenized alike.

    A response can take the last tokens of its prompt (`"Say: "` + `"yes"`), so one prompt may be stored at
    several lengths. The few that are the start of another are therefore compared as text.
    """
    keys = [rows.prompt_keys.copy() for rows in sets]
    moved = np.concatenate([rows.prompt_keys[rows.has(Flag.MOVED)] for rows in sets])
    if not len(moved) or any(rows.viewer.spec is None for rows in sets):
        return keys
    sizes = np.concatenate([rows.prompt_size[rows.has(Flag.MOVED)] for rows in sets])
    doubtful = []
    for rows in sets:
        ids = firsts(rows.prompt_keys)
        ids = ids[np.isin(rows.prompt_size[ids], sizes)]
        for fewer in range(1, _MOST_MOVED + 1):
            shorter = rows.digests((rows.start[ids], np.maximum(rows.prompt[ids] - fewer, 0)))
            shorter ^= rows.prompt_size[ids] * ODD
            known = np.isin(shorter, moved)
            doubtful += [shorter[known], rows.prompt_keys[ids[known]]]
    for rows, own in zip(sets, keys, strict=True):
        ids = np.flatnonzero(np.isin(own, np.concatenate(doubtful)))
        samples = ids[firsts(own[ids])]  # one row of each key is enough
        order = np.argsort(own[samples])
        own[ids] = rows.text_keys(samples)[order[own[samples].searchsorted(own[ids], sorter=order)]]
    return keys
