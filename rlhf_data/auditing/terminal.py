"""An audit as plain text."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rlhf_data.auditing.findings import ADVICE
from rlhf_data.inspection import PARTS, one_line, place_of

_BARS = " ▁▂▃▄▅▆▇█"
_WIDTH = 110
_QUOTED = 90  # characters of each part


def format_report(report: Mapping[str, Any]) -> str:
    return "\n".join(_lines(report))


def passed_checks(report: Mapping[str, Any]) -> list[str]:
    """The checks that ran and found nothing."""
    found = {finding["name"] for finding in report["findings"]}
    return [name for name in ADVICE if report[name] is not None and name not in found]


def _lines(report: Mapping[str, Any]) -> Iterator[str]:
    yield f"Entry {report['key'][:12]}: {one_line(', '.join(report['sources']))}"
    yield f"rows {report['rows']:,} ({report['kind']}), distinct_prompts {report['distinct_prompts']:,}"
    for finding in report["findings"]:
        yield f"\n{finding['name']}: {finding['summary']}"
        for case in finding["examples"]:
            yield "  - " + "; ".join(map(_name_row, case[:8])) + "; ..." * (len(case) > 8)
            if "shared" in case[0]:
                yield f"      shared   {one_line(case[0]['shared'])}"
            elif case is finding["examples"][0]:
                yield from (f"      {name:<9}{_quote(case[0][name])}" for name in PARTS if name in case[0])
        yield textwrap.fill(finding["advice"], _WIDTH, initial_indent="  What to do: ", subsequent_indent="  ")
    if passed := passed_checks(report):
        yield "\n" + textwrap.fill(f"None found: {', '.join(passed)}.", _WIDTH)
    if (bias := report["length_bias"]) and bias["interval"]:
        low, high = bias["interval"]
        yield f'"Longer wins" has an accuracy of {bias["accuracy"]:.1%} (95% interval {low:.1%} to {high:.1%}).'

    ranks = ("min", "p50", "p90", "p99", "max")
    yield from _table(
        ["tokens", *ranks, "histogram"],
        [[name, *(f"{part[rank]:,}" for rank in ranks), _spark(part)] for name, part in report["lengths"].items()],
    )
    yield from _table(
        ["max_length", "rows kept whole", "share", ""],
        [
            [f"{limit['max_length']:,}", f"{limit['rows_kept']:,}", f"{limit['share']:.1%}", "now" * limit["current"]]
            for limit in report["max_length"]
        ],
    )
    if report["cut_rows"]:
        yield "A cut row's full length is not stored, so none is counted as kept whole."
    yield from _table(
        [f"layout, batch {report['batch_size']}", "padding", "token slots", "per row", ""],
        [
            [name, f"{cost['padding']:.1%}", f"{cost['slots']:,}", f"{cost['slots_per_row']:,.1f}", ""]
            for name, cost in report["layouts"].items()
        ],
    )


def _name_row(view: dict[str, Any]) -> str:
    if "reason" in view:
        return f"{place_of(view)} {view['reason']} {one_line(view['detail'])[:_QUOTED]}".rstrip()
    return f"{'evaluation ' * view.get('evaluation', False)}row {view['row']} ({place_of(view)})"


def _quote(part: dict[str, Any]) -> str:
    text = one_line("".join(span.get("text", " ... ") for span in part["spans"]))
    return text if len(text) <= _QUOTED else text[: _QUOTED - 4] + " ..."


def _spark(part: dict[str, Any]) -> str:
    counts = part["counts"]
    bars = "".join(_BARS[-(-count * (len(_BARS) - 1) // max(counts))] for count in counts)
    return f"0|{bars}|{len(counts) * part['bin_width']:,}"


def _table(header: list[str], rows: Sequence[list[str]]) -> Iterator[str]:
    """The first and last columns are set left, and the numbers between them right."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    yield ""
    for first, *numbers, last in (header, *rows):
        yield "  ".join([first.ljust(widths[0]), *map(str.rjust, numbers, widths[1:]), last]).rstrip()
