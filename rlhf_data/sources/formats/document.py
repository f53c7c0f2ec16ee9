"""JSON that is not one row a line: an array, objects one after another, or one object that holds the rows."""

import json
import re
from collections.abc import Iterator
from typing import IO, Any

from rlhf_data.core.errors import SourceError
from rlhf_data.sources import limits
from rlhf_data.sources.dialects.columns import is_known
from rlhf_data.sources.dialects.messages import is_message
from rlhf_data.sources.formats.jsonl import line_of

_BLOCK = 1 << 20
_SPACE = re.compile(r"[\s\ufeff]*")
_DECODER = json.JSONDecoder(parse_constant=lambda _: None)


class _Scanner:
    """Decodes one value at a time from a window of the text, so that a long array takes little memory."""

    def __init__(self, stream: IO[str], name: str) -> None:
        self.stream, self.name = stream, name
        self.window, self.at, self.lines_before = "", 0, 0

    def _more(self, limit: int = 0) -> bool:
        """A value that needs more is parsed again from its start, so the window doubles, up to the limit."""
        pending = len(self.window) - self.at
        more = self.stream.read(max(_BLOCK, min(pending, limit - pending + 1)))
        if more:
            self.lines_before += self.window.count("\n", 0, self.at)
            self.window, self.at = self.window[self.at :] + more, 0
        return bool(more)

    def peek(self) -> str:
        """The next character that is no space, or "" at the end."""
        while True:
            self.at = _SPACE.match(self.window, self.at).end()  # type: ignore[union-attr]
            if self.at < len(self.window) or not self._more():
                return self.window[self.at : self.at + 1]

    def skip(self, character: str) -> bool:
        found = self.peek() == character
        self.at += found
        return found

    def value(self, limit: int) -> Any:
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self.window, self.at)
            except json.JSONDecodeError as error:
                # An error that the window's edge did not cause is there to stay.
                if error.pos < len(self.window) - 16 and not error.msg.startswith("Unterminated"):
                    raise self.error(f"not JSON ({error.msg.removesuffix(' at')})", error.pos) from None
                if len(self.window) - self.at > limit:
                    raise self.error(f"a value is over the limit of {limit >> 20} MiB", remedy=_AS_LINES) from None
                if not self._more(limit):
                    raise self.cut_off() from None
            except RecursionError:
                raise self.error("the nesting is too deep for any row") from None
            except ValueError as error:  # a number of thousands of digits
                raise self.error(str(error).partition(":")[0]) from None
            else:
                if end < len(self.window) - 16 or isinstance(value, dict | list | str) or not self._more():
                    self.at = end
                    return value

    def error(self, cause: str, at: int | None = None, remedy: str = "Mend the file there") -> SourceError:
        at = self.at if at is None else at
        line = self.lines_before + self.window.count("\n", 0, at) + 1
        near = self.window[at : at + 30].partition("\n")[0]
        return SourceError(f"{self.name}, line {line}: {cause}{f', at {near!r}' if near else ''}. {remedy}.")

    def cut_off(self) -> SourceError:
        return self.error("the JSON is cut off", len(self.window), "Download or export it again")


_AS_LINES = "Save the rows as JSON Lines, or as one array"


def lines(stream: IO[str], name: str) -> Iterator[bytes]:
    """Each row as a line. A broken array has no place to pick up from, so a syntax error stops the reading."""
    return map(line_of, _rows(_Scanner(stream, name)))


def _rows(scanner: _Scanner) -> Iterator[Any]:
    first = True
    while scanner.peek():
        if scanner.skip("["):
            while not scanner.skip("]"):
                yield scanner.value(limits.ROW_BYTES)
                if not scanner.skip(",") and scanner.peek() != "]":
                    raise scanner.error("a comma or ] is missing") if scanner.peek() else scanner.cut_off()
        else:
            value = scanner.value(limits.OBJECT_BYTES if first else limits.ROW_BYTES)
            scanner.skip(",")
            yield from _unwrapped(value, scanner.name) if first and not scanner.peek() else [value]
        first = False


def _unwrapped(whole: Any, name: str) -> list[Any]:
    """The rows in a file's only object: as `to_dict` and pandas write them, under a key, or the object itself."""
    if not isinstance(whole, dict) or not whole:
        return [whole]
    values, is_row = list(whole.values()), any(map(is_known, whole))
    if isinstance(whole.get("columns"), list) and isinstance(whole.get("data"), list):
        columns = list(map(str, whole["columns"]))
        return [dict(zip(columns, row, strict=False)) if isinstance(row, list) else row for row in whole["data"]]
    if all(isinstance(value, dict) for value in values):
        if all(value.keys() == values[0].keys() for value in values) and all(map(str.isdecimal, values[0])):
            return [{column: cells[index] for column, cells in whole.items()} for index in values[0]]
        if not is_row and all(any(map(is_known, value)) for value in values):
            return values

    tables = [key for key, value in whole.items() if isinstance(value, list) and value and _is_row(value[0])]
    if len(tables) > 1 and not is_row:
        raise SourceError(f"{name} holds several lists of rows: {', '.join(tables)}. Save each as a file of its own.")
    if len(tables) == 1 and not any(is_known(key) for key in whole if key not in (*tables, "info")):
        return whole[tables[0]]
    if all(isinstance(value, list) and len(value) == len(values[0]) for value in values) and not any(
        value and is_message(value[0]) for value in values
    ):
        return [dict(zip(whole, row, strict=True)) for row in zip(*values, strict=True)]
    return [whole]


def _is_row(value: Any) -> bool:
    return isinstance(value, dict) and not is_message(value)
