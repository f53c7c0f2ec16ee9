"""Labels that repeat or cannot all be true: duplicates, contradictions and cycles."""

from collections import defaultdict, deque
from typing import NamedTuple

import numpy as np

from rlhf_data.auditing.rows import ODD, Rows, firsts
from rlhf_data.core.example import Flag

EXAMPLES = 3
_LONGEST_RING = 12  # rows shown of one cycle


class Found(NamedTuple):
    total: int
    rows: np.ndarray  # ids of all the rows concerned
    examples: list[list[int]]  # the first few cases, each as the ids of the rows that make it


def duplicates(rows: Rows) -> Found:
    """Rows that repeat an earlier one in ids, split and label."""
    keys = rows.prompt_keys + rows.has(Flag.DESIRABLE)
    for sequence in rows.sequence_keys:
        keys = keys * ODD + sequence
    repeats = np.setdiff1d(np.arange(len(rows)), firsts(keys), assume_unique=True)
    shown = repeats[firsts(keys[repeats])[:EXAMPLES]]
    return Found(len(repeats), repeats, [[_first_of(keys, keys[row]), int(row)] for row in shown])


def contradictions(rows: Rows) -> Found:
    """Distinct pairs that occur both ways round, or unpaired responses that occur as both good and bad."""
    if rows.store.kind == "pair":
        chosen, rejected = rows.sequence_keys
        keys, opposites = rows.pair_keys, rejected * ODD + chosen
    else:
        (sequence,), good = rows.sequence_keys, rows.has(Flag.DESIRABLE)
        keys, opposites = sequence + good, sequence + ~good
    both = np.flatnonzero(np.isin(opposites, keys) & (opposites != keys))
    cases = both[firsts(np.minimum(keys, opposites)[both])]
    return Found(len(cases), both, [[int(row), _first_of(keys, opposites[row])] for row in cases[:EXAMPLES]])


def cycles(rows: Rows) -> Found:
    """Groups of responses that no ranking fits, because three or more of them beat each other in a ring.

    Responses are nodes, and each distinct pair is an edge from chosen to rejected. A group is a strongly
    connected component, unless nothing but contradictions holds it together.
    """
    (chosen, rejected), pairs = rows.sequence_keys, rows.pair_keys
    edges = firsts(pairs)
    edges = edges[chosen[edges] != rejected[edges]]
    # In most data no response both wins and loses, and nothing is left after this.
    edges = edges[np.isin(chosen[edges], rejected) & np.isin(rejected[edges], chosen)]
    nodes, numbers = np.unique(np.concatenate([chosen[edges], rejected[edges]]), return_inverse=True)
    tails, heads = np.split(numbers, 2)
    groups = _components(len(nodes), tails, heads)
    inside = groups[tails] == groups[heads]
    edges, tails, heads = edges[inside], tails[inside], heads[inside]

    # Taken without direction, a component of contradictions alone is a tree: it has fewer links than nodes.
    links = firsts(np.minimum(tails, heads) * len(nodes) + np.maximum(tails, heads))
    has_ring = np.bincount(groups[tails[links]], minlength=len(nodes)) >= np.bincount(groups, minlength=len(nodes))
    owners = groups[tails]
    ringed = owners[has_ring[owners]]
    ringed = ringed[firsts(ringed)]
    shown = (owners == group for group in ringed[:EXAMPLES])
    rings = [_ring(edges[own].tolist(), tails[own].tolist(), heads[own].tolist())[:_LONGEST_RING] for own in shown]
    return Found(len(ringed), np.flatnonzero(np.isin(pairs, pairs[edges[has_ring[owners]]])), rings)


def _first_of(keys: np.ndarray, key: np.uint64) -> int:
    return int(np.argmax(keys == key))


def _components(count: int, tails: np.ndarray, heads: np.ndarray) -> np.ndarray:
    """Each node's strongly connected component, named by one of its nodes, `[count]`. Tarjan's, with no recursion."""
    order = np.argsort(tails, kind="stable")
    targets, bounds = heads[order].tolist(), tails[order].searchsorted(np.arange(count + 1)).tolist()
    next_edge, group, low = bounds[:-1], [-1] * count, [-1] * count
    waiting: list[int] = []  # nodes that were seen and have no group yet; `low` is a place in this list
    for root in range(count):
        if low[root] >= 0:
            continue
        path, low[root] = [(root, 0)], 0
        waiting.append(root)
        while path:
            node, place = path[-1]
            if next_edge[node] == bounds[node + 1]:
                path.pop()
                while low[node] == place and len(waiting) > place:
                    group[waiting.pop()] = node
            elif low[target := targets[next_edge[node]]] < 0:
                low[target] = len(waiting)
                path.append((target, len(waiting)))  # this edge comes up again once the target is done
                waiting.append(target)
            else:
                next_edge[node] += 1
                if group[target] < 0:
                    low[node] = min(low[node], low[target])
    return np.array(group, np.int64)


def _ring(rows: list[int], tails: list[int], heads: list[int]) -> list[int]:
    """The rows of one cycle of three or more responses, in order, in a component that has one."""
    beats: dict[int, dict[int, int]] = defaultdict(dict)
    for row, tail, head in zip(rows, tails, heads, strict=True):
        beats[tail][head] = row
    # An edge that nothing contradicts is sure to lie on such a cycle, so those are tried first.
    for tail, head in sorted(zip(tails, heads, strict=True), key=lambda edge: edge[0] in beats[edge[1]]):
        came_from, queue = {head: tail}, deque([head])
        while queue and tail not in came_from:
            node = queue.popleft()
            for target in beats[node]:
                if target not in came_from and (node, target) != (head, tail):
                    came_from[target] = node
                    queue.append(target)
        if tail in came_from:
            ring: list[int] = []
            node = tail
            while not ring or node != tail:
                ring.append(beats[came_from[node]][node])
                node = came_from[node]
            return ring[::-1]
    raise AssertionError("the component has no cycle of three")
