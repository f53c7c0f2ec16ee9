"""Records -> examples."""

from typing import Any

from rlhf_data.core.example import Dropped, Example
from rlhf_data.core.settings import Settings
from rlhf_data.sources.model import Reading, Records, Source


def plan_reading(source: Source, settings: Settings) -> Any:
    return {}


def read_examples(records: Records, plan: Any, settings: Settings) -> Reading:
    reading = Reading(dropped=list(records.broken), dialects={"chosen/rejected": len(records.rows)})
    for line, row in records.rows:
        prompt = row.get("prompt", "")
        sides = [row[name] for name in ("chosen", "rejected", "completion") if row.get(name) is not None]
        kept = {name: row.get(name) for name in settings.keep} or None
        if settings.kind == "prompt":
            reading.examples.append(Example(line, prompt, (), columns=kept, once=len(sides) == 2))
        elif len(sides) < (2 if settings.kind == "pair" else 1):
            reading.dropped.append(Dropped(line, "missing_field", "no response"))
        elif settings.kind == "pair":
            reading.examples.append(Example(line, prompt, tuple(sides), margin=row.get("margin"), columns=kept))
        elif settings.kind == "sft":
            reading.examples.append(Example(line, prompt, (sides[0],), columns=kept))
        else:
            for side, good in zip(sides, (row.get("label", True), False), strict=False):
                reading.examples.append(Example(line, prompt, (side,), desirable=good, columns=kept))
    return reading
