"""Put what the checks found into words: how much, a few example rows, and what to do about it."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from rlhf_data.auditing import labels, responses
from rlhf_data.auditing.labels import EXAMPLES
from rlhf_data.auditing.overlap import Overlap
from rlhf_data.auditing.rows import Rows, firsts
from rlhf_data.core.example import Flag
from rlhf_data.core.report import BY_REQUEST

Finding = dict[str, Any]

# Every finding's name, gravest first.
ADVICE = {
    "shared_prompts": "Scores on the evaluation set will be too high. Take these rows out of the training data, "
    "or split by prompt with --validation.",
    "overlapping_prompts": "Read the examples. If they are the same task reworded, take these rows out; "
    "if they only share a stock phrase, raise --ngram.",
    "contradicting_pairs": "Their gradients cancel. Keep the majority's label, or take both rows out with a hook.",
    "preference_cycles": "No reward can satisfy a cycle. Rank each prompt's responses once, or take these rows out.",
    "length_bias": "A model can learn this in place of quality. Report its accuracy beside this figure, and balance "
    "the lengths or use a length-normalized loss.",
    "empty_responses": "These are mostly failed generations. Take them out with a hook, unless silence is an answer.",
    "near_identical_pairs": "Check that the label is about the difference. If it is, keep the pair; "
    "if not, it is noise, and DPO may lower the odds of both responses.",
    "duplicate_rows": "Repeats weigh more in the loss. Prepare with --dedup, unless each stands for a vote.",
    "cut_rows": "A cut response has no EOS, and may have lost what the label was about. "
    "Raise --max-length, or prepare with --overflow drop.",
    "dropped_rows": "`rlhf-data inspect ENTRY --dropped` lists them all. Mend the source, or raise --max-length.",
}


def label_findings(rows: Rows) -> Iterator[Finding]:
    kind = rows.store.kind
    checks = [("duplicate_rows", labels.duplicates, "row repeats|rows repeat", "an earlier one")]
    if kind == "pair":
        checks += [
            ("contradicting_pairs", labels.contradictions, "pair is|pairs are", "labelled both ways"),
            (
                "preference_cycles",
                labels.cycles,
                "group of responses beat|groups of responses beat",
                "each other in a ring",
            ),
        ]
    elif kind == "unpaired":
        checks += [("contradicting_pairs", labels.contradictions, "response is|responses are", "labelled good and bad")]
    for name, check, subject, rest in checks:
        found = check(rows)
        examples = [[rows.viewer.excerpt(row) for row in case] for case in found.examples]
        yield _finding(name, found.total, len(rows), f"{_count(found.total, subject)} {rest}.", found.rows, examples)


def response_findings(rows: Rows) -> Iterator[Finding]:
    excerpt = rows.viewer.excerpt
    if rows.store.kind != "prompt":
        ids = responses.empty_responses(rows)
        summary = f"{_count(len(ids), 'row has|rows have')} an empty response."
        yield _finding("empty_responses", len(ids), len(rows), summary, ids, [[excerpt(i)] for i in _few(ids)])
    if rows.store.kind == "pair":
        ids = responses.near_identical_pairs(rows)
        places = {row: _first_difference(*rows.store.parts(row)[1:]) for row in _few(ids)}
        examples = [[excerpt(row, chosen=place, rejected=place)] for row, place in places.items()]
        summary = f"{_count(len(ids), 'pair has|pairs have')} responses that barely differ."
        yield _finding("near_identical_pairs", len(ids), len(rows), summary, ids, examples)


def bias_finding(rows: Rows, bias: dict[str, Any]) -> Iterator[Finding]:
    """A finding only if chance lies outside the interval."""
    if bias["interval"] is None or bias["interval"][0] <= 0.5 <= bias["interval"][1]:
        return
    is_longer = bias["accuracy"] > 0.5
    low, high = bias["interval"] if is_longer else (1 - bound for bound in reversed(bias["interval"]))
    lead = (rows.first - rows.second) * (1 if is_longer else -1)
    ids = np.flatnonzero(lead > 0)
    summary = (
        f"The {'longer' if is_longer else 'shorter'} response wins {len(ids) / bias['pairs']:.1%} of the pairs that "
        f"differ in length (95% interval {low:.1%} to {high:.1%})."
    )
    widest = _few(ids[np.argsort(-lead[ids], kind="stable")])
    yield _finding("length_bias", len(ids), bias["pairs"], summary, ids, [[rows.viewer.excerpt(i)] for i in widest])


def preparation_findings(rows: Rows) -> Iterator[Finding]:
    """What the length limit and the readers did to the source."""
    ids = np.flatnonzero(rows.has(Flag.CUT))
    summary = f"{_count(len(ids), 'row was|rows were')} cut to fit."
    yield _finding("cut_rows", len(ids), len(rows), summary, ids, [[rows.viewer.excerpt(i)] for i in _few(ids)])
    entry = rows.store.entry
    lost = entry.report.lost
    count, reasons = sum(lost.values()), ", ".join(f"{reason} {number:,}" for reason, number in lost.items())
    examples = islice(([row] for row in entry.dropped() if row["reason"] not in BY_REQUEST), min(count, EXAMPLES))
    summary = f"{_count(count, 'row was|rows were')} dropped: {reasons}."
    yield _finding("dropped_rows", count, count + len(rows), summary, ids[:0], list(examples))


def overlap_findings(ours: Rows, theirs: Rows, overlap: Overlap, ngram: int) -> Iterator[Finding]:
    for name, partners, count, how in (
        ("shared_prompts", overlap.exact, overlap.exact_prompts, "whole"),
        ("overlapping_prompts", overlap.partial, overlap.partial_prompts, f"in part, {ngram} or more tokens in a row"),
    ):
        ids = np.flatnonzero(partners >= 0)
        examples = []
        for row in _few(ids[firsts(partners[ids])]):
            own, partner = _prompt_alone(ours, row), _prompt_alone(theirs, int(partners[row]))
            if partners is overlap.partial:
                own["shared"] = ours.viewer.decode(
                    ours.store.parts(row)[0][overlap.position[row] :][:ngram].tolist(), []
                )
            examples.append([own, partner | {"evaluation": True}])
        summary = (
            f"{count:,} of {overlap.evaluation_prompts:,} evaluation prompts {'occurs' if count == 1 else 'occur'} "
            f"here {how}, in {_count(len(ids), 'row|rows')}."
        )
        yield _finding(name, count, overlap.evaluation_prompts, summary, ids, examples)


def _finding(name: str, count: int, out_of: int, summary: str, ids: np.ndarray, examples: list[Any]) -> Finding:
    return {
        "name": name,
        "count": count,
        "share": count / out_of,
        "summary": summary,
        "advice": ADVICE[name],
        "examples": examples,
        "row_ids": ids.tolist(),
    }


def _count(number: int, forms: str) -> str:
    return f"{number:,} {forms.split('|')[number != 1]}"


def _few(ids: np.ndarray) -> list[int]:
    return ids[:EXAMPLES].tolist()


def _prompt_alone(rows: Rows, row: int) -> dict[str, Any]:
    view = rows.viewer.excerpt(row)
    return {key: view[key] for key in ("row", "file", "line", "prompt")}


def _first_difference(first: np.ndarray, second: np.ndarray) -> int:
    shorter = min(len(first), len(second))
    return int(np.argmax(np.append(first[:shorter] != second[:shorter], True)))
