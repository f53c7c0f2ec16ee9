"""What labels mean. Words speak for themselves; numbers count only where they have one reading."""

import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any

from rlhf_data.core.errors import SettingsError, SourceError
from rlhf_data.sources.dialects.columns import plain_name
from rlhf_data.sources.dialects.row import Row
from rlhf_data.sources.dialects.values import Unfit, shown

_MEANINGS = {"first": "first", "second": "second", "tie": "tie", "good": "good", "bad": "bad"}
_MEANINGS |= {"desirable": "good", "undesirable": "bad"}
_WINNERS = {
    "first": "first left a>b a>>b",
    "second": "second right b>a b>>a",
    "tie": "tie tied tie(bothbad) draw equal same both neither bothbad bothgood a=b",
}
_VERDICTS = {
    "good": "true 1 good desirable yes y positive chosen accepted correct up thumbsup like liked 👍",
    "bad": "false 0 -1 bad undesirable no n negative rejected incorrect down thumbsdown dislike disliked 👎",
}
_WINNER_WORDS = {word: meaning for meaning, words in _WINNERS.items() for word in words.split()}
_VERDICT_WORDS = {word: meaning == "good" for meaning, words in _VERDICTS.items() for word in words.split()}
_NAMED_SIDE = re.compile(
    r"(?:model|response|output|answer|completion|conversation|summary|assistant|option)?\(?(\w)\)?"
)
_WHOLE = re.compile(r"[-+]?\d{1,15}(\.0*)?")
UNNUMBERED = ["[0]", "[1]"]  # the numbering of two responses in a list


class Unsettled(SourceError):
    """A winner's label that the data has not explained. The plan collects these; a worker stops at one."""


def label_of(value: Any, name: str) -> str | None:
    """One spelling for `1`, `1.0` and `"1"`, and for `True` and `"TRUE"`. None for no label."""
    if isinstance(value, dict | list):
        raise Unfit("malformed", f"{name} is {shown(value)}, not a label")
    return None if value is None else _spelling(str(value)[:100])


@lru_cache(1024)
def _spelling(text: str) -> str | None:
    text = text.strip()
    return str(int(text.partition(".")[0])) if _WHOLE.fullmatch(text) else plain_name(text) or None


def given_labels(labels: Mapping[str, Any]) -> dict[str, str]:
    """The user's `labels`, as label -> meaning. One meaning may have several labels: `tie=0|3`."""
    given: dict[str, str] = {}
    for meaning, typed in labels.items():
        if meaning.lower() not in _MEANINGS:
            raise SettingsError(f"--labels takes first, second and tie, or good and bad, not {meaning!r}.")
        for label in filter(None, map(_spelling, str(typed).split("|"))):
            if given.setdefault(label, _MEANINGS[meaning.lower()]) != _MEANINGS[meaning.lower()]:
                raise SettingsError(f"--labels gives {label} two meanings. Keep one.")
    return given


def winner_of(row: Row, value: Any, name: str, marks: list[str]) -> str | None:
    """One of "first", "second" and "tie", for responses whose columns are numbered `marks`. None for no label."""
    label = label_of(value, name)
    if label is None:
        return None
    given = row.plan["labels"]
    if given.get(label) in _WINNERS:
        return given[label]
    if label in _WINNER_WORDS:
        return _WINNER_WORDS[label]
    if not label.isdecimal() and (side := _NAMED_SIDE.fullmatch(label)):
        for numbering in (marks, ["a", "b"]):
            if side[1] in numbering:
                return "second" if numbering.index(side[1]) else "first"
    if any(meaning in _WINNERS for meaning in given.values()):
        raise Unfit("malformed", f"{name} is {shown(value)}, which --labels does not name")
    settled = row.plan["winners"].get(" ".join(marks), {})
    if label in settled:
        return settled[label]
    if not (_WHOLE.fullmatch(label) or label in ("true", "false")):
        raise Unfit("malformed", f"{name} is {shown(value)}; say what it means, as in --labels first=A,second=B,tie=T")
    raise Unsettled(unsettled_message(name, {*settled, label}))


def settle(marks: list[str], labels: Collection[str]) -> dict[str, str] | None:
    """What these numeric labels mean, if they can be read in one way only."""
    numbers = marks if marks[0].isdecimal() else ["0", "1"] if marks == UNNUMBERED and "0" in labels else ["1", "2"]
    # Unless a column has the number 0, a label 1 alone might count from 0 or from 1.
    if set(labels) <= set(numbers) and (numbers[1] in labels or numbers[0] == "0"):
        return {numbers[0]: "first", numbers[1]: "second"}
    return None


def unsettled_message(name: str, labels: Collection[str]) -> str:
    listed = sorted(labels, key=lambda label: (len(label), label))
    if len(listed) > 2:
        doubt, example = "Data sets disagree on which is the tie", "first=1,second=2,tie=0"
    else:
        doubt = "That does not show which label is the first response's"
        first, second = listed if len(listed) == 2 else ("1", "2")
        example = f"first={first},second={second} or --labels first={second},second={first}"
    return (
        f"The winners in {name} are labelled {', '.join(listed[:10])}. {doubt}, "
        f"so say what each means, as in --labels {example}."
    )


def is_verdict(value: Any) -> bool:
    return not isinstance(value, dict | list) and label_of(value, "") in _VERDICT_WORDS


def verdict_of(row: Row, value: Any, name: str) -> bool | None:
    """Whether a response is good. None for no label."""
    label = label_of(value, name)
    if label is None:
        return None
    given = {label: meaning == "good" for label, meaning in row.plan["labels"].items() if meaning in _VERDICTS}
    if label in (given or _VERDICT_WORDS):
        return (given or _VERDICT_WORDS)[label]
    if given:
        raise Unfit("malformed", f"{name} is {shown(value)}, which --labels does not name")
    remedy = "Say which labels are which, as in --labels good=2,bad=1, or pass over the column with --column label="
    if _WHOLE.fullmatch(label):  # it is a scale, so the 0 and 1 of other rows are in doubt too
        raise SourceError(f"{name} holds the label {label}, which is not plainly good or bad. {remedy}")
    raise Unfit("malformed", f"{name} is {shown(value)}, which is not plainly good or bad. {remedy}")
