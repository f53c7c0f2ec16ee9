"""The account of every row: `rows_read` = `rows_kept` + the rows dropped."""

from dataclasses import dataclass, field
from typing import Any

# The user asked for these, so they count towards no warning or limit.
BY_REQUEST = frozenset({"duplicate", "limit", "other_split"})


@dataclass(frozen=True)
class Report:
    source_rows: int  # rows of the input
    rows_read: int  # what the hook and pairing made of them, broken lines included
    rows_kept: int
    dropped: dict[str, int] = field(default_factory=dict)  # reason -> rows
    notes: dict[str, int] = field(default_factory=dict)  # note -> rows
    # Per source: its name, the five fields above, `dialects` {name: rows} and `unused_columns`.
    sources: list[dict[str, Any]] = field(default_factory=list)

    @property
    def lost(self) -> dict[str, int]:
        """The drops that the user did not ask for."""
        return {reason: count for reason, count in self.dropped.items() if reason not in BY_REQUEST}

    @property
    def lost_fraction(self) -> float:
        lost = sum(self.lost.values())
        return lost / (lost + self.rows_kept) if lost else 0.0
