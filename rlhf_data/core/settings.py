"""Everything a user can choose that shapes an entry's content."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rlhf_data.core.errors import SettingsError

# Part of every key. Raise it with any change that gives an example other ids, another mask or another fate.
RULES_VERSION = 1

# What a user asks for -> what is stored. Comparison and DPO are two views of one entry.
STORED_KINDS = {"dpo": "pair", "comparison": "pair", "prompt": "prompt", "unpaired": "unpaired", "sft": "sft"}


def check_choice(name: str, value: object, choices: Any) -> None:
    if value not in tuple(choices):
        listed = ", ".join(str(choice) for choice in choices if choice is not None)
        raise SettingsError(f"{name} must be one of {listed}, not {value!r}.")


def check_count(name: str, value: Any, least: int = 1) -> None:
    """Refuse anything but None or a whole number from `least` up."""
    if value is not None and (isinstance(value, bool) or not hasattr(value, "__index__") or value < least):
        raise SettingsError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def assignments(flag: str, values: Mapping[str, Any] | Sequence[str] | str | None) -> dict[str, str]:
    """A mapping, `a=b` items, or one string of them with commas, as a sorted dict of strings."""
    if isinstance(values, Mapping):
        return dict(sorted((str(name), str(value)) for name, value in values.items()))
    parsed = {}
    for item in values.split(",") if isinstance(values, str) else values or ():
        name, equals, value = (part.strip() for part in item.partition("="))
        if not (name and equals):
            raise SettingsError(f"{flag} takes NAME=VALUE, not {item!r}.")
        if name in parsed:
            raise SettingsError(f"{flag} gives {name} twice. Keep one.")
        parsed[name] = value
    return dict(sorted(parsed.items()))


@dataclass(frozen=True)
class Settings:
    """All of these enter the cache key, so each is a JSON value."""

    kind: str = "pair"  # a stored kind

    # Reading rows
    text_as: str | None = None
    columns: dict[str, str] = field(default_factory=dict)  # our field -> the source's column, dotted if nested
    keep: tuple[str, ...] = ()
    labels: dict[str, str] = field(default_factory=dict)  # meaning (first, second, tie, ...) -> label as typed
    pairs: str = "best-worst"

    # Choosing rows
    limit: int | None = None
    dedup: bool = False
    validation: float | None = None
    held_out: bool = False  # with `validation`: keep the validation side, not the rest
    seed: int = 0

    # Tokens
    max_length: int | None = None
    max_prompt_length: int | None = None
    overflow: str = "drop"
    chat_template_kwargs: dict[str, Any] = field(default_factory=dict)
    keep_control_tokens: bool = False
    allow_template_loss: bool = False

    def __post_init__(self) -> None:
        check_choice("text_as", self.text_as, (None, "chat", "plain"))
        check_choice("pairs", self.pairs, ("best-worst", "all"))
        check_choice("overflow", self.overflow, ("drop", "truncate", "error"))
        check_count("limit", self.limit)
        check_count("seed", self.seed, least=0)
        check_count("max_length", self.max_length, least=1 if self.kind == "prompt" else 2)
        check_count("max_prompt_length", self.max_prompt_length)
        if self.validation is not None and not 0 < self.validation < 1:
            raise SettingsError(f"validation is a fraction between 0 and 1, such as 0.05, not {self.validation!r}.")
