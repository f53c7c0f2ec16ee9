"""What plain and chat rows share: where the prompt ends, how a sequence starts, and which text is special."""

import re
from collections.abc import Callable, Collection
from typing import NamedTuple

from rlhf_data.core.example import Example, Gap, Outline
from rlhf_data.tokenization.engine import common_length, pack
from rlhf_data.tokenization.spec import Facts


class Tokens(NamedTuple):
    """A row's ids before the length policy."""

    prompt: bytes
    responses: list[bytes]
    flags: int
    text: Example | Outline | None
    gaps: tuple[Gap, ...] = ()


def split(head: bytes, tails: list[bytes]) -> tuple[bytes, list[bytes], bool]:
    """The prompt is the longest run that the prompt alone, `tails[0]`, and every joined text start with.

    Returns the prompt, the responses, and whether some of the prompt's own ids were left out.
    """
    alone, *joined = tails
    length = len(alone)
    for ids in joined:
        if not ids.startswith(alone):
            length = min(length, common_length(alone, ids))
    return head + alone[:length], [ids[length:] for ids in joined], length < len(alone)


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
