"""CSV and TSV, and what all tables share: finding the header, and turning cells into a row."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import IO, Any

from rlhf_data.core.errors import SourceError
from rlhf_data.sources import limits
from rlhf_data.sources.blobs import Blob
from rlhf_data.sources.dialects.columns import is_known
from rlhf_data.sources.dialects.values import structure_in
from rlhf_data.sources.formats import streams
from rlhf_data.sources.formats.jsonl import broken_line, line_of

TOP_ROWS = 50  # among which the header is looked for
_HEAD = 1 << 18  # characters from which the separator is told
_SEPARATORS = ",\t;|"
_MESSAGES = re.compile(r"""\s*\[?\s*\{\s*(["'])(role|from|content|value)\1\s*:""")
_ROLE = re.compile(r"""(["'])(role|from)\1\s*:""")
_QUOTED_CELL = re.compile(r"""(?<![^\t\r\n]) ?"((?:[^"]|"")*+)"(?![^\t\r\n])""")
Cells = Sequence[Any]


def _filled(cells: Cells) -> list[int]:
    return [place for place, cell in enumerate(cells) if cell is not None and str(cell).strip()]


def known_columns(cells: Cells) -> int:
    return sum(map(is_known, cells[: limits.COLUMNS]))


def header_place(top: Sequence[Cells]) -> int | None:
    """Which of a table's first rows is the header. A title or an export's details may stand above it."""
    filled = {place: columns for place, cells in enumerate(top) if (columns := _filled(cells))}
    if not filled:
        return None
    widths = Counter(columns[-1] for columns in filled.values())
    width = max(widths, key=lambda last: (widths[last], last))
    most = max(map(len, filled.values()))
    by_shape = next(
        (place for place, columns in filled.items() if columns[-1] >= width and 2 * len(columns) > most), None
    )
    for place, columns in filled.items():
        known = known_columns(top[place])
        if known > 1 or (known and (most == 1 or place == by_shape)):
            # Cells of data can look like names, but a header above them is as full, save for an index column.
            is_above = by_shape is not None and by_shape < place and {*columns} - {0} <= {*filled[by_shape]}
            return by_shape if is_above and known < len(columns) else place
    return next(iter(filled)) if by_shape is None else by_shape


def table_lines(rows: Iterable[tuple[int, Cells | bytes]], name: str) -> Iterator[bytes]:
    """A line for each line of the table, so that rows keep their numbers. `rows` has each row's line and its cells."""
    rows = iter(rows)
    top = list(islice((row for row in rows if isinstance(row[1], bytes) or _filled(row[1])), TOP_ROWS))
    place = header_place([() if isinstance(cells, bytes) else cells for _, cells in top])
    if place is None:
        return
    heading = top[place][1]
    header = ["" if cell is None else str(cell).strip() for cell in heading]
    if len(header) > limits.COLUMNS:
        raise SourceError(f"{name} has more columns than the limit of {limits.COLUMNS:,}. Are its line ends missing?")
    columns: dict[str, None] = {}
    for number, column in enumerate(header, 1):
        if column in columns and is_known(column):
            raise SourceError(f"{name}, line {top[place][0]}: the header has {column!r} twice. Rename one of them.")
        columns[column if column and column not in columns else f"{column or 'column'}_{number}"] = None
    written = 0
    for line, cells in chain(top[place + 1 :], rows):
        if isinstance(cells, bytes):
            made = cells
        elif cells == heading or not any(cell.strip() if type(cell) is str else cell is not None for cell in cells):
            continue  # an empty row, or the header again where two files were joined
        else:
            made = _line(columns, header, cells)
        yield from [b""] * (line - written - 1)
        yield made
        written = line


def _line(columns: Collection[str], header: list[str], cells: Cells) -> bytes:
    if len(cells) > len(columns) and _filled(cells[len(columns) :]):
        cause = f"the row has {len(cells)} cells and the header {len(columns)}; put quotes around text with a separator"
        return broken_line("malformed", cause)
    row = {}
    for column, given, cell in zip(columns, header, cells, strict=False):
        if type(cell) is str and _MESSAGES.match(cell) and _ROLE.search(cell):
            cell = structure_in(cell)
            if cell is None:
                return broken_line("malformed", f"{column} starts like a list of messages, but is not one")
        if given or cell not in ("", None):
            row[column] = cell
    return line_of(row)


def lines(blob: Blob) -> Iterator[bytes]:
    with streams.text(blob, newline="", errors="strict") as stream:
        head = stream.read(_HEAD)
    csv.field_size_limit(max(csv.field_size_limit(), limits.ROW_BYTES))
    separator, padded = _separator(head)
    form = {"delimiter": separator or "\x1f", "skipinitialspace": padded}  # in a lone column, a comma is text
    if separator == "\t" and _quotes_are_text(head):
        form["quoting"] = csv.QUOTE_NONE
    with streams.text(blob, newline="", errors="strict") as stream:
        yield from table_lines(_rows(stream, form, blob.name), blob.name)


def _separator(head: str) -> tuple[str | None, bool]:
    """The separator that gives the best header, or None for one column, and whether a space follows it."""
    stated = re.match(r"sep=(.)[\r\n]", head, re.IGNORECASE)
    best: tuple[tuple[int, int], str | None, bool] = ((0, 0), None, False)
    for separator in stated[1] if stated else _SEPARATORS:
        top = [
            cells
            for cells in islice(csv.reader(io.StringIO(head, newline=""), delimiter=separator), 1000)
            if _filled(cells)
        ]
        top = [[cell.strip(' "') and cell.replace('"', "") for cell in cells] for cells in top[:TOP_ROWS]]
        if (place := header_place(top)) is None:
            continue
        header = top[place]
        merit = (known_columns(header), len(header))
        if merit > best[0]:
            padded = all(cell.startswith(" ") for cell in header[1:] if cell)
            best = merit, separator if len(header) > 1 else None, padded and len(_filled(header)) > 1
    return best[1:]


def _quotes_are_text(head: str) -> bool:
    """Whether tab-separated text was written with no quoting: a writer that quotes leaves no quote outside a cell's."""
    quoted = _QUOTED_CELL.findall(head)
    outside = _QUOTED_CELL.sub("", head)
    # The last quoted cell may be cut where the head ends.
    has_stray = '"' in (outside if len(head) < _HEAD else outside[: len(outside) // 2])
    return has_stray and not any('""' in cell or ("\n" in cell and "\t" not in cell) for cell in quoted)


def _rows(stream: IO[str], form: dict[str, Any], name: str) -> Iterator[tuple[int, Cells | bytes]]:
    """Each row's first line and its cells. A row with broken quotes costs that line, and not those after it."""
    taken: list[str] = []  # the lines of the row that is being read
    again: list[str] = []  # lines that a broken row took along, last first

    def feed() -> Iterator[str]:
        size = 0
        while line := again.pop() if again else stream.readline(limits.ROW_BYTES + 1):
            size = len(line) + (size if taken else 0)
            taken.append(line)
            if size > limits.ROW_BYTES:
                raise SourceError(f"{name}, line {number}: {limits.row_too_large()}. Is a closing quote missing?")
            yield line

    number, reread = 1, 0
    while True:
        try:
            for cells in csv.reader(feed(), strict=True, **form):
                yield number, cells
                number += len(taken)
                taken.clear()
            return
        except csv.Error:
            first, *rest = taken
            reread += sum(map(len, rest))
            if reread > 4 * limits.ROW_BYTES:
                raise SourceError(f"{name}, line {number}: quotes here and above are not closed. Mend them.") from None
            as_typed = first.rstrip("\r\n").split("\t") if form["delimiter"] == "\t" else None
            yield (
                number,
                as_typed or broken_line("malformed", 'a quote is not closed, or not doubled ("") inside a cell'),
            )
            again += reversed(rest)
            taken.clear()
            number += 1
