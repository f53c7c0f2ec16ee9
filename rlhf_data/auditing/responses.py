"""Responses that teach the wrong thing: empty ones, near twins, and length that gives the label away."""

import math
from functools import cache, partial
from itertools import pairwise
from typing import Any

import numpy as np

from rlhf_data.auditing.rows import ODD, Rows, blocks, firsts
from rlhf_data.inspection import Viewer

_Z = 1.959964  # of a 95% interval
_LONGEST_EMPTY = 64  # tokens
_HASH_BITS = 40  # of a bigram; the bits above them name its row


def length_bias(rows: Rows, prompts: np.ndarray) -> dict[str, Any]:
    """How often the longer response is the chosen one, among pairs of unequal length.

    The interval is Wilson's. Pairs that share a prompt are not independent, so their number is divided by the
    design effect: the variance between prompts over the variance that independent pairs would have.
    It is at most the number of distinct pairs.
    """
    unequal = rows.first != rows.second
    wins = (rows.first > rows.second)[unequal]
    result = {"pairs": len(wins), "longer_wins": int(wins.sum()), "equal_length": len(rows) - len(wins)}
    if not len(wins):
        return {"accuracy": None, "interval": None, **result}
    share, size = float(wins.mean()), float(len(wins))
    if 0 < share < 1:
        by_prompt = np.bincount(np.unique(prompts[unequal], return_inverse=True)[1], weights=wins - share)
        size /= max(1.0, float((by_prompt**2).sum()) / (size * share * (1 - share)))
    size = min(size, len(firsts(rows.pair_keys[unequal])))
    centre = (share + _Z**2 / (2 * size)) / (1 + _Z**2 / size)
    reach = _Z * math.sqrt(share * (1 - share) / size + (_Z / (2 * size)) ** 2) / (1 + _Z**2 / size)
    interval = [min(share, max(0.0, centre - reach)), max(share, min(1.0, centre + reach))]
    return {"accuracy": share, "interval": interval, **result}


def empty_responses(rows: Rows) -> np.ndarray:
    """Ids of the rows with a response of nothing but white space and the tokens that close it."""
    empty, is_blank = np.zeros(len(rows), bool), cache(partial(_is_blank, rows.viewer))
    for starts, lengths in rows.responses:
        empty |= lengths == 0
        short = np.flatnonzero((lengths > 0) & (lengths <= _LONGEST_EMPTY))
        for block in blocks(lengths[short]):
            own, sizes = short[block], lengths[short[block]]
            tokens, ends = rows.gather(starts[own], sizes).tolist(), np.cumsum(sizes).tolist()
            empty[own] |= [all(map(is_blank, tokens[start:stop])) for start, stop in pairwise([0, *ends])]
    return np.flatnonzero(empty)


def near_identical_pairs(rows: Rows) -> np.ndarray:
    """Ids of the pairs in which at most a tenth of the longer response's bigrams are missing from the other.

    One changed token breaks two bigrams, so two are allowed too, if they are less than half.
    """
    longer = np.maximum(rows.first, rows.second)
    allowed = np.minimum(np.maximum(longer // 10, 2), (longer - 1) // 2)
    ids = np.flatnonzero((abs(rows.first - rows.second) <= allowed) & (np.minimum(rows.first, rows.second) > 0))
    (first, _), (second, _) = rows.responses
    shared = np.zeros(len(ids), np.int64)
    for block in blocks(longer[ids]):
        own = ids[block]
        ours, theirs = _bigrams(rows, first[own], rows.first[own]), _bigrams(rows, second[own], rows.second[own])
        both = np.sort(np.concatenate([ours, theirs]))
        matches = both[1:][both[1:] == both[:-1]] >> _HASH_BITS
        shared[block] = np.bincount(matches.astype(np.int64), minlength=len(own))
    return ids[longer[ids] - shared <= allowed[ids]]


def _bigrams(rows: Rows, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """A key for each token with the one before it, uint64 `[tokens]`. A run's repeats are numbered, so all differ."""
    tokens = rows.gather(starts, lengths).astype(np.uint64)
    before = np.roll(tokens, 1) + 1
    before[np.cumsum(lengths) - lengths] = 0
    keys = ((before << 32) | tokens) * ODD >> (64 - _HASH_BITS)
    keys |= np.repeat(np.arange(len(lengths), dtype=np.uint64) << _HASH_BITS, lengths)
    keys.sort()
    places = np.arange(len(keys), dtype=np.uint64)
    is_new = np.append(True, keys[1:] != keys[:-1])
    return keys ^ (places - np.maximum.accumulate(places * is_new))


def _is_blank(viewer: Viewer, token: int) -> bool:
    """White space, a special token, or a tag that the chat template writes by itself, such as Qwen 3's `<think>`."""
    if token in viewer.specials or viewer.spec is None:
        return token in viewer.specials
    text = viewer.spec.decode([token]).strip()
    is_tag = text.startswith("<") and text.endswith(">")
    return not text or (is_tag and text in viewer.spec.facts.templates["default"])
