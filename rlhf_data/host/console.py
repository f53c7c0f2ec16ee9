"""Messages and progress bars, all on stderr."""

import re
import sys
from typing import Any

# Control characters but tab and newline, marks that reorder text, and what UTF-8 cannot write.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out the characters that a terminal would obey."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def progress(label: str, total: int | None, unit: str) -> Any:
    """A tqdm bar that shows only once the work has proved long, and seldom writes to a log."""
    from tqdm import tqdm

    class Bar(tqdm):
        monitor_interval = 0  # no helper thread, since workers are forked while a bar is open

    interval = 0.1 if sys.stderr.isatty() else 10
    return Bar(desc=label, total=total, unit=unit, unit_scale=True, delay=1, mininterval=interval, leave=False)


def format_size(size: float) -> str:
    for unit in ("B", "KB", "MB", "GB"):
        if size < 1000:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"
