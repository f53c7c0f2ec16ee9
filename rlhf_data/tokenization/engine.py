"""Text to ids, and where a prompt's ids end. Ids are the bytes of uint32 arrays."""

import string
import unicodedata
from array import array
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

import numpy as np

from rlhf_data.core.example import ID_BYTES
from rlhf_data.tokenization.spec import TokenizerSpec
from rlhf_data.tokenization.survey import Survey, load_fast_engine

# "fast" takes every shortcut, "backend" runs `tokenizers` and Jinja on whole texts, "reference" runs transformers.
Mode = Literal["fast", "backend", "reference"]
Encode = Callable[[str], bytes]

_LETTERS = frozenset(string.ascii_letters)
# The engines' Unicode tables agree up to version 16. Python's oldest table stands in for any later one.
_UNICODE = unicodedata if int(unicodedata.unidata_version.split(".")[0]) <= 16 else unicodedata.ucd_3_2_0


def pack(*ids: int) -> bytes:
    return array("I", ids).tobytes()


def common_length(a: bytes, b: bytes) -> int:
    """Bytes in the longest run of ids that both start with."""
    if b.startswith(a):
        return len(a)
    count = min(len(a), len(b)) // ID_BYTES
    differ = np.frombuffer(a, np.uint32, count) != np.frombuffer(b, np.uint32, count)
    return (int(differ.argmax()) if differ.any() else count) * ID_BYTES


class Engine:
    def __init__(self, spec: TokenizerSpec, survey: Survey, mode: Mode) -> None:
        self._survey = survey
        self._cuts = survey.cuts and mode == "fast"
        self._missing = frozenset(survey.missing_bytes)
        self._plain_bytes = bytes(set(range(128)) - self._missing)
        self._ascii_is_plain = len(self._plain_bytes) == 128
        self._ordinary: set[str] = set()

        def by_reference(text: str) -> bytes:
            return pack(*spec.reference(text, add_special_tokens=False, verbose=False)["input_ids"])

        def by_backend(text: str) -> bytes:
            return pack(*spec.backend.encode_batch_fast([text], add_special_tokens=False)[0].ids)

        self._exact: Encode = by_backend if spec.facts.has_backend and mode != "reference" else by_reference
        self._quick = self._exact
        if survey.fast and mode == "fast":
            fast = load_fast_engine(spec, survey.missing_bytes)
            self._quick = lambda text: fast(text).tobytes()

    def is_ordinary(self, text: str) -> bool:
        """False if `text` has a character that the fast engine may get wrong, or that ids do not preserve."""
        if self._ascii_is_plain and text.isascii():
            return True
        rest = text.encode().translate(None, self._plain_bytes).decode()
        if self._ordinary.issuperset(rest):
            return True
        self._ordinary.update(filter(self._is_ordinary_character, set(rest) - self._ordinary))
        return self._ordinary.issuperset(rest)

    def encode(self, text: str) -> bytes:
        """The ids of `text` alone, with no BOS or EOS added."""
        return self._quick(text) if self.is_ordinary(text) else self._exact(text)

    def encode_endings(self, start: str, endings: Sequence[str]) -> tuple[bytes, list[bytes], bool]:
        """Return `head`, `tails` and whether all the text is ordinary. `head + tails[i]` is `start + endings[i]`.

        Where the tokenizer allows it, most of `start` is encoded only once, as `head`.
        """
        ordinary = self.is_ordinary("".join((start, *endings)))
        encode = self._quick if ordinary else self.encode
        if cut := self._last_cut(start, 0, len(start)):
            rest = start[cut:]
            return encode(start[:cut]), [encode(rest + ending) for ending in endings], ordinary
        return b"", [encode(start + ending) for ending in endings], ordinary

    def positions(self, text: str, ids: bytes, offsets: Sequence[int]) -> Iterator[tuple[int, bool]]:
        """For each rising offset in `text`: how many of its `ids` lie wholly before it, and whether one spans it."""
        anchor = done = 0
        for offset in offsets:
            if cut := self._last_cut(text, anchor, offset):
                done, anchor = done + len(self.encode(text[anchor:cut])), cut
            part = self.encode(text[anchor:offset])
            same = common_length(part, ids[done : done + len(part)])
            yield (done + same) // ID_BYTES, same < len(part)

    def _last_cut(self, text: str, start: int, stop: int) -> int:
        """The last place in `text[start:stop]` where both parts can be encoded apart, or 0."""
        while self._cuts and (stop := text.rfind(" ", start + 1, stop)) > 0:
            if text[stop - 1] in _LETTERS:
                return stop
        return 0

    def _is_ordinary_character(self, character: str) -> bool:
        category = _UNICODE.category(character)
        if category == "Cn" or self._missing.intersection(character.encode()):
            return False
        if not self._survey.composes or "\ufe00" <= character <= "\ufe0f":  # emoji's selectors never compose
            return True
        # The engines' tables for NFC differ in age. Hangul's jamo compose too, though they are letters.
        return (
            category[0] != "M" and not "\u1100" <= character <= "\u11ff" and unicodedata.is_normalized("NFC", character)
        )
