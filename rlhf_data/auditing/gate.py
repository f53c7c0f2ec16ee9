"""`--fail-on`: which findings stop a pipeline, and how much of each is allowed."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rlhf_data.auditing.findings import ADVICE
from rlhf_data.core.errors import SettingsError

_RULE = re.compile(r"([\w-]+)(?:\s*[=>:]\s*(\d*\.?\d+)\s*(%?))?")
_NEED_AGAINST = ("shared_prompts", "overlapping_prompts")


@dataclass(frozen=True)
class Limit:
    most: float
    is_share: bool

    def __str__(self) -> str:
        return f"{self.most * 100:g}%" if self.is_share else f"{self.most:,.0f}"


@dataclass(frozen=True)
class Gate:
    limits: dict[str, Limit | None]  # None: any finding of this name fails
    any_other: bool

    @classmethod
    def parse(cls, rules: Sequence[str], has_against: bool) -> "Gate":
        """Each rule is `NAME`, `NAME=COUNT`, `NAME=SHARE` (2% or 0.02) or `any`. Commas separate several."""
        limits: dict[str, Limit | None] = {}
        for rule in (rule.strip() for listed in rules for rule in listed.split(",")):
            match = _RULE.fullmatch(rule)
            name = match[1].lower().replace("-", "_") if match else ""
            if not match or not (name in ADVICE or (name == "any" and not match[2])):
                raise SettingsError(
                    f"--fail-on takes NAME, NAME=COUNT or NAME=PERCENT%, not {rule!r}. "
                    f"The names are {', '.join(ADVICE)} and any."
                )
            if name in _NEED_AGAINST and not has_against:
                raise SettingsError(f"--fail-on {name} needs an evaluation set. Add --against ENTRY.")
            limits[name] = _limit(name, float(match[2]), bool(match[3])) if match[2] else None
        any_other = "any" in limits
        limits.pop("any", None)
        return cls(limits, any_other)

    def failures(self, report: Mapping[str, Any]) -> dict[str, str]:
        """Finding -> why it fails the gate."""
        found = {finding["name"]: finding for finding in report["findings"]}
        failures = {}
        for name, limit in ((dict.fromkeys(found) if self.any_other else {}) | self.limits).items():
            if report[name] is None:  # a gate that can never close would be taken for a passed one
                raise SettingsError(f"{name} is not measured for {report['kind']} rows. Take it out of --fail-on.")
            if name == "length_bias" and limit:
                accuracy = report[name]["accuracy"]
                if accuracy is not None and max(accuracy, 1 - accuracy) > limit.most + 1e-12:
                    side = "longer" if accuracy > 0.5 else "shorter"
                    failures[name] = (
                        f"{name}: the {side} response wins {max(accuracy, 1 - accuracy):.1%}, over {limit}."
                    )
            elif name in found and (not limit or found[name]["share" if limit.is_share else "count"] > limit.most):
                failures[name] = f"{name}: {found[name]['summary']}" + (f" The limit is {limit}." if limit else "")
        return failures


def _limit(name: str, number: float, is_percent: bool) -> Limit:
    limit = Limit(number / 100, True) if is_percent else Limit(number, not number.is_integer())
    if name == "length_bias" and not (limit.is_share and 0.5 <= limit.most < 1):
        raise SettingsError("--fail-on length_bias takes an accuracy from 50% up, as in length_bias=60%.")
    if limit.is_share and limit.most > 1:
        raise SettingsError(f"--fail-on {name} takes a whole count, or a share up to 100%, not {limit}.")
    return limit
