"""Which pairs share a row. Everything here works on sizes alone, and names a pair by its place among them."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import islice

from rlhf_data.batching.gather import round_up

MODEST_WIDTH = 1536  # a dense mask costs the square of the width, and narrower rows are harder to fill
_WIDEST_BY_CHOICE = 2048
_GOOD_ENOUGH = 0.02  # padding that is not worth a wider row
_CANDIDATES = 48

Groups = list[list[int]]


def fill(sizes: Sequence[int], capacity: int) -> Groups:
    """Group the items so that each group's sizes come as near to `capacity` as they can. A larger item stays alone.

    Each group takes the first item left, and the subset of the next few that best fills the rest, by preference
    the earliest. Bit `n` of `sums[k]` says whether some of the first `k` candidates add up to `n`.
    """
    groups: Groups = []
    later, waiting = iter(range(len(sizes))), list[int]()
    while True:
        waiting += islice(later, _CANDIDATES + 1 - len(waiting))
        if not waiting:
            return groups
        first = waiting.pop(0)
        room = max(0, capacity - sizes[first])
        full, reached = 1 << room, 1
        within, sums = 2 * full - 1, []
        for item in waiting:
            if reached >= full:
                break
            sums.append(reached)
            if sizes[item] <= room:
                reached = (reached | reached << sizes[item]) & within
        total, group = reached.bit_length() - 1, []
        for place in reversed(range(len(sums))):
            if not sums[place] >> total & 1:
                group.append(waiting.pop(place))
                total -= sizes[group[-1]]
        groups.append([first, *reversed(group)])


def fill_window(sizes: Sequence[int], width: int) -> Groups:
    """Rows for many items, none wider than `width`, in the order of their earliest items.

    Items that take over half a row have few partners, so they choose first, before `fill` uses up the small ones.
    """
    items = sorted(range(len(sizes)), key=sizes.__getitem__)
    rows = []
    while items and 2 * sizes[items[-1]] > width:
        rows.append([items.pop()])
        room = width - sizes[rows[-1][0]]
        while place := bisect_right(items, room, key=sizes.__getitem__):
            rows[-1].append(items.pop(place - 1))
            room -= sizes[rows[-1][-1]]
    return sorted(rows + _fill(sizes, sorted(items), width), key=min)


def arrange(sizes: Sequence[int], pack_width: int | None, multiple: int = 1) -> tuple[Groups, int]:
    """Lay one batch into rows. Returns each row's items and the width, which `multiple` divides.

    With no `pack_width`, that is the narrowest width tried that leaves hardly any padding.
    """
    widest, total = max(sizes, default=0), sum(sizes)
    if pack_width is not None:
        width = round_up(max(pack_width, widest), multiple)
        rows = _fewest_rows(sizes, [item for item, size in enumerate(sizes) if size <= pack_width], width)
        return rows + [[item] for item, size in enumerate(sizes) if size > pack_width], width
    if not total:
        return [], 0
    tried: list[tuple[Groups, int]] = []
    width = 0
    for count in range(-(-total // widest), 0, -1):
        needed = round_up(max(widest, -(-total * 101 // (count * 100))), multiple)  # 1% of play lets the last row fit
        if needed > _WIDEST_BY_CHOICE and tried:
            break
        if needed < 1.02 * width:
            continue  # in a large batch, one row fewer hardly changes the width
        width = needed
        rows = _search(sizes, list(range(len(sizes))), width)
        tried.append((rows, round_up(max(sum(sizes[item] for item in row) for row in rows), multiple)))
        if total >= (1 - _GOOD_ENOUGH) * len(rows) * tried[-1][1]:
            break
    return min(tried, key=lambda found: len(found[0]) * found[1])


def _fewest_rows(sizes: Sequence[int], items: list[int], width: int) -> Groups:
    """The better of the given order, which the loader may have chosen so that rows come out full, and a search."""
    rows: Groups = []
    room = -1
    for item in items:
        if sizes[item] > room:
            rows.append([])
            room = width
        rows[-1].append(item)
        room -= sizes[item]
    if (len(rows) - 1) * width < sum(sizes[item] for item in items):
        return rows
    return min(rows, _search(sizes, items, width), key=len)


def _search(sizes: Sequence[int], items: list[int], width: int) -> Groups:
    """Longest first packs best, but only while `fill` has all the items in view."""
    if len(items) <= _CANDIDATES:
        return _fill(sizes, sorted(items, key=sizes.__getitem__, reverse=True), width)
    return [[items[place] for place in row] for row in fill_window([sizes[item] for item in items], width)]


def _fill(sizes: Sequence[int], items: list[int], width: int) -> Groups:
    return [[items[place] for place in group] for group in fill([sizes[item] for item in items], width)]
