"""What plain and chat rows share: where the prompt ends, how a sequence starts, and which text is special."""

import re
from collections.abc import Callable, Collection
from typing import NamedTuple

from rlhf_data.core.example import Example, Flag, Gap, Outline
from rlhf_data.tokenization.engine import common_length
from rlhf_data.tokenization.fast import pack
from rlhf_data.tokenization.spec import Facts


class Tokens(NamedTuple):
    """A row's ids before the length policy."""

    prompt: bytes
    responses: list[bytes]
    flags: int
    text: Example | Outline | None
    gaps: tuple[Gap, ...] = ()


def split(pieces: list[bytes]) -> tuple[bytes, list[bytes], int]:
    """The prompt is the longest run that the prompt alone and every joined text start with.

    Returns the prompt, the responses, and `Flag.MOVED` if some of the prompt's own ids were left out.
    """
    head, alone, *joined = pieces
    length = whole = len(alone)
    for ids in joined:
        if not ids.startswith(alone):
            length = min(length, common_length(alone, ids))
    return head + alone[:length], [ids[length:] for ids in joined], Flag.MOVED if length < whole else 0


def first_ids(facts: Facts) -> bytes:
    """What a row with no prompt starts from, so that the response's first token is predicted from something."""
    starts = [number for number in (facts.bos_id, facts.eos_id, facts.pad_id) if number is not None]
    return pack(*(facts.prefix or starts[:1]))


def token_finder(tokens: Collection[str]) -> Callable[[str], re.Match[str] | None]:
    """A search for any of these tokens. Looking for their first characters alone is many times faster."""
    search = re.compile("|".join(map(re.escape, sorted(tokens, key=len, reverse=True)))).search
    firsts = {token[0] for token in tokens}

    def find(text: str) -> re.Match[str] | None:
        for first in firsts:
            if first in text:
                return search(text)
        return None

    return find
