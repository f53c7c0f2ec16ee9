"""Prompts that an entry shares with an evaluation set: whole, or as a long run of tokens (an n-gram)."""

from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import NamedTuple

import numpy as np

from rlhf_data.auditing.rows import ODD, Rows, blocks, firsts, prompt_identities, turns_of
from rlhf_data.cache.text import examples
from rlhf_data.core.errors import SettingsError
from rlhf_data.core.example import Flag

# An n-gram in more distinct prompts than this is an instruction or a heading, not a leak.
_STOCK_IN_EVALUATION, _STOCK_IN_ENTRY = 10, 100
_FILTER_BITS = 24


class Overlap(NamedTuple):
    exact: np.ndarray  # per row of the entry: an evaluation row with the same prompt, or -1
    partial: np.ndarray  # for the other rows: an evaluation row that shares an n-gram, or -1
    position: np.ndarray  # where in the row's prompt that n-gram starts
    exact_prompts: int  # distinct evaluation prompts that occur whole
    partial_prompts: int  # the others that share an n-gram
    evaluation_prompts: int


def find_overlap(ours: Rows, theirs: Rows, ngram: int) -> Overlap:
    our_keys, their_keys = _comparable_keys(ours, theirs)
    prompts, their_rows = np.unique(their_keys, return_index=True)
    places = prompts.searchsorted(our_keys) % len(prompts)
    exact = np.where(prompts[places] == our_keys, their_rows[places], -1)

    their_rows.sort()
    _, our_rows, group = np.unique(our_keys, return_index=True, return_inverse=True)
    partner, position, touched = _shared_runs(ours, np.sort(our_rows), theirs, their_rows, ngram)
    partial = np.where(exact < 0, partner[our_rows[group]], -1)
    whole = np.unique(exact[exact >= 0])
    return Overlap(exact, partial, position, len(whole), len(np.setdiff1d(touched, whole)), len(prompts))


def _same_tokenizer(ours: Rows, theirs: Rows) -> bool:
    first, second = (rows.store.entry.description["tokenizer"] for rows in (ours, theirs))
    return first == second


def _comparable_keys(ours: Rows, theirs: Rows) -> list[np.ndarray]:
    """Prompt keys of both sets: from ids if they were tokenized alike, else from text, which is slower."""
    sets = (ours, theirs)
    has_text = all(rows.viewer.spec is not None for rows in sets)
    if not has_text and not _same_tokenizer(ours, theirs):
        raise SettingsError(
            "These entries have different vocabularies, and one carries no tokenizer, so their prompts cannot be "
            "compared. Prepare both with one tokenizer."
        )
    styles = {chat for rows in sets for chat in np.unique(rows.has(Flag.CHAT)).tolist()}
    options = [rows.store.entry.description["settings"]["chat_template_kwargs"] for rows in sets]
    alike = _same_tokenizer(ours, theirs) and len(styles) == 1 and options[0] == options[1]
    if not has_text or (alike and not any(rows.has(Flag.PROMPT_CUT).any() for rows in sets)):
        return prompt_identities(sets)
    return [rows.text_keys(np.arange(len(rows))) for rows in sets]


def _shared_runs(
    ours: Rows, our_rows: np.ndarray, theirs: Rows, their_rows: np.ndarray, n: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Per row of ours, an evaluation row that shares an n-gram (or -1) and its place; then all such evaluation rows."""
    partner, position = np.full(len(ours), -1), np.zeros(len(ours), np.int64)
    grams, owners, places = _evaluation_grams(ours, theirs, their_rows, n)
    table, index = np.unique(grams, return_inverse=True)
    if not len(table):
        return partner, position, owners
    in_theirs = np.bincount(_once_per_prompt(owners, index, len(table)), minlength=len(table))
    stock = in_theirs > _STOCK_IN_EVALUATION

    in_ours, suspects = np.zeros(len(table), np.int64), np.zeros(len(ours), bool)
    for rows, _, found in _hits(ours, our_rows, table, ~stock, n):
        np.add.at(in_ours, _once_per_prompt(rows, found, len(table)), 1)
        suspects[rows] = True
    in_most = in_ours + in_theirs > max(3, (len(our_rows) + len(their_rows)) // 2)  # what tells in small sets
    stock |= (in_ours > _STOCK_IN_ENTRY) | in_most

    # An n-gram that only reaches into a stock phrase is no evidence either: most of it may be that phrase.
    fences = np.concatenate([[-n], places[stock[index]], [places[-1] + n]])
    after = fences.searchsorted(places)
    clear = (fences[after] - places >= n) & (places - fences[after - 1] >= n)
    owner = np.full(len(table), -1)
    owner[index[clear]] = owners[clear]
    met = np.zeros(len(table), bool)
    for rows, starts, found in _hits(ours, np.flatnonzero(suspects), table, owner >= 0, n):
        first = firsts(rows)
        partner[rows[first]], position[rows[first]] = owner[found[first]], starts[first]
        met[found] = True
    return partner, position, owners[clear & met[index]]


def _once_per_prompt(owners: np.ndarray, index: np.ndarray, size: int) -> np.ndarray:
    """`index` without the n-grams that a prompt repeats. Sorting is several times faster than `np.unique` here."""
    ordered = np.sort(owners * size + index)
    return ordered[np.diff(ordered, prepend=-1) != 0] % size


def _evaluation_grams(ours: Rows, theirs: Rows, ids: np.ndarray, n: int) -> tuple[np.ndarray, ...]:
    """Each n-gram's digest, its row, and its place among all the tokens, each `[n-grams]`."""
    parts, offset = [], 0
    for tokens, lengths, owners in _evaluation_tokens(ours, theirs, ids):
        digests = _rolling_digests(tokens, n)
        places = np.arange(len(digests))
        runs, _, whole = _locate(places, lengths, n)
        parts.append((digests[whole], owners[runs[whole]], places[whole] + offset))
        offset += len(tokens)
    return tuple(map(np.concatenate, zip(*parts, strict=True)))


def _evaluation_tokens(ours: Rows, theirs: Rows, ids: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """Blocks of tokens in our vocabulary, with the length and the row of each run in them.

    Chat prompts are encoded again, turn by turn, so that templates and system messages match nothing.
    """
    spec = ours.viewer.spec
    if spec is None or (_same_tokenizer(ours, theirs) and not theirs.has(Flag.CHAT).any()):
        for block in blocks(theirs.prompt[ids]):
            own = ids[block]
            yield theirs.gather(theirs.start[own], theirs.prompt[own]), theirs.prompt[own], own
        return
    turns = (
        (row, "" if role in ("system", "developer") else content)
        for row, example in zip(ids.tolist(), examples(theirs.store, ids), strict=True)
        for role, content in turns_of(example.prompt or "")
    )
    while batch := list(islice(turns, 1024)):
        owners, texts = zip(*batch, strict=True)
        if spec.facts.has_backend:
            runs = [run.ids for run in spec.backend.encode_batch_fast(list(texts), add_special_tokens=False)]
        else:
            runs = spec.reference(list(texts), add_special_tokens=False)["input_ids"]
        tokens = np.array([token for run in runs for token in run], np.uint32)
        yield tokens, np.array([len(run) for run in runs]), np.array(owners)


def _hits(
    rows: Rows, ids: np.ndarray, table: np.ndarray, wanted: np.ndarray, n: int
) -> Iterator[tuple[np.ndarray, ...]]:
    """Block by block, each wanted n-gram in these rows' prompts: its row, its place there, and its index in `table`."""
    # A digest's top bits tell whether it can be in the table and, unless two share them, where.
    maybe, guess = np.zeros(1 << _FILTER_BITS, bool), np.zeros(1 << _FILTER_BITS, np.int32)
    slots = table[wanted] >> (64 - _FILTER_BITS)
    maybe[slots], guess[slots] = True, np.flatnonzero(wanted)
    for block in blocks(rows.prompt[ids]):
        own = ids[block]
        digests = _rolling_digests(rows.gather(rows.start[own], rows.prompt[own]), n)
        slots = (digests >> (64 - _FILTER_BITS)).view(np.int64)
        places = np.flatnonzero(maybe.take(slots))
        digests, found = digests[places], guess.take(slots[places])
        wrong = table[found] != digests
        found[wrong] = table.searchsorted(digests[wrong]) % len(table)
        runs, starts, whole = _locate(places, rows.prompt[own], n)
        hit = whole & wanted[found] & (table[found] == digests)
        yield own[runs[hit]], starts[hit], found[hit]


def _locate(places: np.ndarray, lengths: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For places in runs that lie back to back: the run, the place within it, and whether n tokens fit from there."""
    ends = np.cumsum(lengths)
    runs = ends.searchsorted(places, side="right")
    return runs, places - (ends - lengths)[runs], places + n <= ends[runs]


def _rolling_digests(tokens: np.ndarray, n: int) -> np.ndarray:
    """A polynomial digest of every n tokens in a row, uint64 `[tokens - n + 1]`, at the same cost for any n."""
    if len(tokens) < n:
        return np.empty(0, np.uint64)
    powers, inverses = _powers(len(tokens).bit_length())
    sums = np.zeros(len(tokens) + 1, np.uint64)
    np.cumsum(tokens * powers[1 : len(tokens) + 1], out=sums[1:])
    return (sums[n:] - sums[:-n]) * inverses[: len(sums) - n]


@cache
def _powers(bits: int) -> tuple[np.ndarray, ...]:
    """The first `2**bits` powers of `ODD` and of its inverse, modulo 2**64."""
    return tuple(np.cumprod(np.full(1 << bits, base, np.uint64)) for base in (ODD, pow(int(ODD), -1, 1 << 64)))
