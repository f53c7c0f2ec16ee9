"""Single values as text, numbers or structures, and the exception that drops a row."""

import ast
import math
import re
import unicodedata
import warnings
from typing import Any

import orjson

from rlhf_data.sources import limits

_NO_NUMBER = {"", "-", "na", "n/a", "#n/a", "nan", "none", "null"}
_DECIMAL_COMMA = re.compile(r"[-+]?(\d{1,3}(\.\d{3})+,\d+|\d+,(\d{1,2}|\d{4,})|0,\d+)")
_THOUSANDS_COMMAS = re.compile(r"[-+]?\d{1,3}((,\d{3})+\.\d+|(,\d{3}){2,})")
_PYTHON_BYTES = 1 << 20  # Python's parser can need hundreds of times its input


class Unfit(Exception):
    """This row, or this pair of it, is dropped. The arguments are the reason and a detail."""


def shown(value: Any) -> str:
    """A value, short enough for a message."""
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    text = orjson.dumps(value[:60] if isinstance(value, str) else value, default=str).decode()
    return text[:-1] + '..."' if isinstance(value, str) and len(value) > 60 else text


def text_of(value: Any, name: str) -> str:
    if type(value) is str:
        return value
    if value is None:
        raise Unfit("missing_field", f"{name} is missing")
    # Past 2**53 a parser has rounded the digits that were written.
    if type(value) is int or (type(value) is float and abs(value) < 2**53):
        return repr(value)
    raise Unfit("malformed", f"{name} is {shown(value)}, not text")


def number_of(value: Any, name: str) -> float | None:
    """A score as a number, or None if there is none. It may be written as a spreadsheet would, in any country."""
    if value is None:
        return None
    if type(value) is str:
        text = "".join(unicodedata.normalize("NFKC", value).replace("\u2212", "-").lower().split())
        if text in _NO_NUMBER:
            return None
        if _DECIMAL_COMMA.fullmatch(text):
            text = text.replace(".", "").replace(",", ".")
        elif _THOUSANDS_COMMAS.fullmatch(text):
            text = text.replace(",", "")
        try:
            value = float(text.removesuffix("%"))
        except ValueError:
            raise Unfit("malformed", f"{name} is {shown(value)}; write a number as 1234.5") from None
    if not isinstance(value, int | float):
        raise Unfit("malformed", f"{name} is {shown(value)}, not a number")
    return float(value) if abs(value) < 1e300 and not math.isnan(value) else None


def structure_in(text: str) -> Any:
    """The list or object that a string spells, as JSON or as pandas writes it into a cell. None if it spells none."""
    text = text.strip()
    if not text.startswith(("[", "{")):
        return None
    try:
        return orjson.loads(text)
    except ValueError:
        if len(text) > _PYTHON_BYTES:
            return None
    try:
        with warnings.catch_warnings(action="ignore"):
            # numpy puts line breaks, not commas, between an array's items.
            return orjson.loads(orjson.dumps(ast.literal_eval(text.replace("}\n {", "}, {"))))
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return None


def structure_of(value: Any, name: str, kind: type) -> Any:
    """A field that holds a `list` or a `dict`, maybe spelt as a string. An empty one gives None."""
    if type(value) is str:
        if value.strip() in ("", "null"):
            return None
        parsed = structure_in(value)
        value = value if parsed is None else parsed
    if value is not None and not isinstance(value, kind):
        raise Unfit("malformed", f"{name} is {shown(value)}, not {'a list' if kind is list else 'an object'}")
    return value or None


def bounded(value: Any, name: str) -> Any:
    """A value that is carried along as it is, where templates and encoders will recurse into it."""
    if isinstance(value, dict | list) and limits.too_deep(value):
        raise Unfit("malformed", f"{name} is nested past the limit of {limits.NESTING} levels")
    return value


def holds_text(value: Any) -> bool:
    """Whether there is a string in here that is more than a number or a blank."""
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if type(value) is str:
            if value.strip("0123456789.,+- \t\r\n"):
                return True
        elif isinstance(value, dict | list):
            waiting += value.values() if isinstance(value, dict) else value
    return False
