"""Excel's xlsx. A sheet is a table, and a cell is what it shows."""

import datetime
import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from typing import Any

from rlhf_data.core.errors import RLHFDataError
from rlhf_data.sources.blobs import Blob, damaged, open_zip
from rlhf_data.sources.formats import streams
from rlhf_data.sources.formats.tables import TOP_ROWS, header_place, known_columns, table_lines

_ESCAPE = re.compile("_x(00[01][0-9A-F])_")  # how the format spells a control character, such as a carriage return
_PERCENT = re.compile(r"0(?:\.(0+))?%")


@contextmanager
def _opened(blob: Blob) -> Iterator[list[Any]]:
    """The workbook twice: with the values that its formulas last had, and with the formulas."""
    import openpyxl

    blob = streams.seekable(blob)
    with ExitStack() as stack:
        files = [stack.enter_context(blob.open()) for _ in range(2)]
        open_zip(files[0], blob.name)
        try:
            with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which we do not read
                books = [openpyxl.load_workbook(file, read_only=True, data_only=file is files[0]) for file in files]
            yield books
        except RLHFDataError:
            raise
        except Exception as error:  # openpyxl lets its XML parser's errors, and KeyError, through
            raise damaged(blob.name, error) from None


def _rows(books: list[Any], title: str) -> Iterator[tuple[int, list[Any]]]:
    values, formulas = (book[title] for book in books)
    for sheet in (values, formulas):
        sheet.reset_dimensions()  # some programs state a wrong size
    width = 0
    for number, (cells, written) in enumerate(zip(values.iter_rows(), formulas.iter_rows(), strict=False), 1):
        row = [_shown(cell, formula) for cell, formula in zip(cells, written, strict=False)]
        while row and row[-1] == "":
            row.pop()
        if row:
            width = max(width, len(row))
            yield number, row + [""] * (width - len(row))


def _shown(cell: Any, formula: Any) -> Any:
    value = cell.value
    if value is None:
        # Libraries write text that starts with = as a formula, which then has no value.
        return formula.value if isinstance(formula.value, str) and cell.data_type != "str" else ""
    if isinstance(value, str):
        return _ESCAPE.sub(lambda match: chr(int(match[1], 16)), value)
    if (
        isinstance(value, datetime.datetime)
        and value.time() == datetime.time()
        and "h" not in cell.number_format.lower()
    ):
        return value.date().isoformat()
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return str(value)
    if percent := _PERCENT.fullmatch(cell.number_format):
        return f"{value:.{len(percent[1] or '')}%}"
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)
    if type(value) is int and len(cell.number_format) > 1 and not cell.number_format.strip("0"):
        return str(value).zfill(len(cell.number_format))
    return value


def sheets(blob: Blob) -> list[str]:
    """The visible sheets that hold rows with columns that we know, or else the first that holds a table."""
    merits = {}
    with _opened(blob) as books:
        for sheet in books[0].worksheets:
            top = [cells for _, cells in islice(_rows(books, sheet.title), TOP_ROWS)]
            if sheet.sheet_state == "visible" and (place := header_place(top)) is not None:
                merits[sheet.title] = (min(2, known_columns(top[place])), len(top[place]) > 1)
    best = [title for title, merit in merits.items() if merit == max(merits.values())]
    return best if best and merits[best[0]][0] else best[:1]


def lines(blob: Blob, title: str) -> Iterator[bytes]:
    with _opened(blob) as books:
        yield from table_lines(_rows(books, title), blob.name)
