"""Which of a source's columns holds which of our fields."""

import re
import unicodedata
from collections.abc import Collection, Mapping, Set
from functools import lru_cache
from typing import Any

from rlhf_data.core.errors import SettingsError
from rlhf_data.sources.dialects.values import structure_in


def _sides(*words: str) -> str:
    stems = ("response", "completion", "answer", "output", "text", "summary", "messages", "conversation")
    return " ".join([*words, *(f"{word}_{stem} {stem}_{word}" for word in words for stem in stems)])


def _scores(side: str) -> str:
    return " ".join(f"{side}_{stem} {stem}_{side}" for stem in ("score", "rating", "reward", "avg_rating"))


# Our field -> the columns that hold it. Where a row has several, the first one here wins.
NAMES = {
    "prompt": "prompt prompt_text text_prompt prompts",
    "messages": "messages conversations conversation dialogue dialog chat",
    "instruction": "instruction",
    "question": "question query problem user_prompt user_message user_input",
    "input": "input inputs",
    "context": "context",
    "system": "system system_prompt system_message",
    "history": "history chat_history",
    "tools": "tools functions",
    "chat_template_kwargs": "chat_template_kwargs",
    "media": "images image videos video audios audio",
    "info": "info",
    "text": "text",
    "chosen": _sides("chosen", "preferred", "accepted") + " response_j",
    "rejected": _sides("rejected", "non_preferred", "dispreferred") + " response_k",
    "chosen_score": _scores("chosen"),
    "rejected_score": _scores("rejected"),
    "margin": "margin",
    "responses": "responses completions generations answers outputs candidates summaries all_generated_responses",
    "ranked": "ranked ranked_responses ranked_answers ranked_completions ranked_outputs",
    "scores": "scores ratings rewards all_rm_scores score rating reward",
    "ranks": "ranks rank",
    "ranking": "ranking rankings",
    "order": "",
    "winner": "winner better_response_id preference choice better best better_response",
    "label": "label labels kto_tag desirable",
    "votes": "votes",
    "winner_model_a": "winner_model_a",
    "winner_model_b": "winner_model_b",
    "strength": "overall_preference preference_strength",
    "response": "completion response output reply target targets summary",
    "solution": "solution",
    "answer": "answer ground_truth reference_answer reference gold_answer final_answer",
    "reward_model": "reward_model",
}
# What `--column` calls the two responses of a row, and their scores.
_ORDINALS = {"first": "responsea", "second": "responseb", "firstscore": "scorea", "secondscore": "scoreb"}
_MAIN_PROMPTS = {"prompt", "messages", "instruction", "question"}
_STEM = "(?:response|output|answer|completion|conversation|summary|generation|candidate|reply|option|humanref|text)"
_MARK = r"(\d{1,3}|[a-h])"
_NUMBERED = {
    "response": re.compile(f"{_STEM}{_MARK}"),
    "score": re.compile(
        f"(?:score|rating|reward|votes(?=[a-h0-9])){_STEM}?{_MARK}|{_STEM}{_MARK}(?:score|rating|votes)"
    ),
    "rank": re.compile(f"rank{_STEM}?{_MARK}|{_STEM}{_MARK}rank"),
    "vote": re.compile(r"(?:annotator|vote|rater|judge|labell?er|label)(\d{1,3})(?:label|vote)?"),
}

Path = tuple[str, ...]  # a column, then keys or indices within it


@lru_cache(4096)
def plain_name(name: str) -> str:
    """A name with no letter case, spaces or joining marks: ` Response A` is `responsea`."""
    return re.sub(r"[\s_\-\ufeff\u200b]+", "", unicodedata.normalize("NFKC", name).casefold())


_FIELDS = {
    plain_name(name): (field, place) for field, names in NAMES.items() for place, name in enumerate(names.split())
}


def _field_of(name: str) -> tuple[str, int] | None:
    """The field that a plain name stands for, and its place among that field's names. Numbered ones are `score:1`."""
    if name in _FIELDS:
        return _FIELDS[name]
    for family, pattern in _NUMBERED.items():
        if match := pattern.fullmatch(name):
            return f"{family}:{match[1] or match[2]}", match.start(1) if match[1] else match.start(2)
    return None


def is_known(column: Any) -> bool:
    return isinstance(column, str) and len(column) < 100 and _field_of(plain_name(column)) is not None


def mapped_fields(columns: Mapping[str, str]) -> dict[str, str]:
    """The user's `columns`, under our own names for the fields."""
    mapped = {}
    for name, column in columns.items():
        plain = plain_name(name)
        found = ("order", 0) if plain == "order" else _field_of(_ORDINALS.get(plain, plain))
        if found is None:
            raise SettingsError(
                f"--column takes FIELD=COLUMN, and {name!r} is no field. The fields are prompt, instruction, input, "
                "messages, system, history, tools, chosen, rejected, chosen_score, rejected_score, margin, first, "
                "second, first_score, second_score, winner, votes, responses, scores, ranks, order, ranked, "
                "response, answer and label."
            )
        mapped[found[0]] = column
    return mapped


def _key(keys: Collection[str], name: str) -> str | None:
    return name if name in keys else next((key for key in keys if plain_name(key) == plain_name(name)), None)


def path_of(columns: Collection[str], dotted: str) -> Path | None:
    """Split `answer.good` or `answers[0].text` at its column. A column's own name may have dots in it."""
    if (whole := _key(columns, dotted)) is not None:
        return (whole,)
    steps = re.sub(r"\[(-?\d+)\]", r".\1", dotted).split(".")
    for count in range(len(steps) - 1, 0, -1):
        if (column := _key(columns, ".".join(steps[:count]))) is not None:
            return (column, *steps[count:])
    return None


def value_at(value: Any, path: Path) -> Any:
    """Follow a path, to None if it leads nowhere. A key that meets a list is taken from each of its items."""
    for step in path:
        if type(value) is str:
            value = structure_in(value)
        if type(value) is dict:
            value = value.get(_key(value, step))
        elif type(value) is not list:
            return None
        elif step.removeprefix("-").isdecimal():
            value = value[int(step)] if -len(value) <= int(step) < len(value) else None
        else:
            found = [value_at(item, (step,)) if type(item) is dict else None for item in value]
            value = found if any(item is not None for item in found) else None
    return value


class Layout:
    """Where the fields lie in every row that has these columns. Null columns count as absent."""

    def __init__(self, columns: tuple[str, ...], nulls: Set[str], mapped: Mapping[str, str]) -> None:
        present = [column for column in columns if column not in nulls]
        self.paths: dict[str, Path] = {}
        self.mapped = {field for field, dotted in mapped.items() if dotted}
        self.named = set(self.mapped)  # the fields that have a column, null or not
        taken = set()
        for field, dotted in mapped.items():
            if dotted and (path := path_of(present, dotted)):
                self.paths[field] = path
                taken.add(path[0] if len(path) == 1 else None)
        # What the user has named is not second-guessed.
        barred = set(mapped) | (_MAIN_PROMPTS if self.mapped & _MAIN_PROMPTS else set())
        if self.mapped & {"response", "answer"}:
            barred |= {"response", "solution", "answer", "reward_model"}
        if self.mapped & {"winner", "label", "votes"}:
            barred |= {"winner", "label", "votes", "strength", "winner_model_a"}
        elif any(field.startswith("score") for field in self.mapped):
            barred |= {"winner", "label", "ranks", "ranking"}
        renumbered = any(field.startswith("response:") for field in self.mapped)

        known = [(found, column) for column in columns if (found := _field_of(plain_name(column)))]
        for (field, _), column in sorted(known, key=lambda item: (item[0][1], not item[1].islower(), item[1])):
            if field in barred or column in taken or (renumbered and field.startswith("response:")):
                continue
            self.named.add(field)
            if column not in nulls:
                self.paths.setdefault(field, (column,))

        self.marks, self.voters = self._numbered("response"), self._numbered("vote")
        self.families = {field.partition(":")[0] for field in self.named if ":" in field}
        has_candidates = len(self.marks) > 1 or "responses" in self.named
        if has_candidates and "chosen" in self.named - self.mapped and not self.named & {"rejected", "winner"}:
            # `preferred: "a"` names a response, and is none itself.
            self.named ^= {"chosen", "winner"}
            self.paths = {"winner" if field == "chosen" else field: path for field, path in self.paths.items()}

        self.flat = [(field, path[0]) for field, path in self.paths.items() if len(path) == 1]
        self.nested = [(field, path) for field, path in self.paths.items() if len(path) > 1]
        self.spare = [column for column in present if (column,) not in self.paths.values()]

    def _numbered(self, family: str) -> list[str]:
        marks = [field.partition(":")[2] for field in self.named if field.startswith(family + ":")]
        return sorted(marks, key=lambda mark: (len(mark), mark))

    def column(self, field: str) -> str:
        """What the source calls a field, for messages."""
        return ".".join(self.paths.get(field, (field.replace(":", "_"),)))

    def fields(self, row: dict[str, Any]) -> dict[str, Any]:
        fields = {field: row[column] for field, column in self.flat}
        for field, path in self.nested:
            if (value := value_at(row, path)) is not None:
                fields[field] = value
        return fields
