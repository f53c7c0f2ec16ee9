"""The fast engine, gigatoken. `survey` decides whether a tokenizer may use it, and `engine` for which text."""

import json
from array import array

import numpy as np

from rlhf_data.core.example import ID_BYTES
from rlhf_data.tokenization.spec import DEFINITION, TokenizerSpec

_SEPARATOR = "<|rlhf-data:next|>"


def pack(*ids: int) -> bytes:
    return array("I", ids).tobytes()


def byte_alphabet() -> list[str]:
    """The character that stands for each byte in a byte-level vocabulary: itself if it is visible."""
    spare = iter(range(256, 512))
    return [chr(byte if chr(byte).isprintable() and byte != 32 else next(spare)) for byte in range(256)]


class FastEngine:
    """Takes UTF-8, and gives ids as the bytes of uint32 arrays."""

    def __init__(self, spec: TokenizerSpec, missing_bytes: tuple[int, ...]) -> None:
        from gigatoken import Tokenizer

        # It refuses a vocabulary that lacks a byte. Its ids for text with such a byte are never used.
        alphabet, size = byte_alphabet(), spec.facts.vocab_size
        spare = "".join(f"{json.dumps(alphabet[byte])}:{size + place}," for place, byte in enumerate(missing_bytes))
        self._separator = size + len(missing_bytes)
        matching = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
        token = json.dumps({"id": self._separator, "content": _SEPARATOR, "special": True, **matching})
        # Editing the text spares parsing megabytes of JSON. `capture` wrote it, with no spaces.
        before, added, after = spec.files[DEFINITION].partition(b'"added_tokens":[')
        after = after.replace(b'"vocab":{', b'"vocab":{' + spare.encode(), 1)
        definition = b"".join((before, added, token.encode(), b"" if after.startswith(b"]") else b",", after))
        self._encode = Tokenizer.from_json(definition).backend.encode

    def encode_each(self, texts: list[bytes]) -> list[bytes] | None:
        """None if a text spells the separator."""
        if _SEPARATOR.encode() in b"".join(texts):
            return None
        return [self._encode(text).tobytes() for text in texts]

    def encode_joined(self, texts: list[bytes]) -> list[bytes] | None:
        """The same in one call, which takes half the time. A special token keeps the texts apart."""
        ids = self._encode(_SEPARATOR.encode().join(texts))
        stops = np.append(np.flatnonzero(ids == self._separator), len(ids)) * ID_BYTES
        if len(stops) != len(texts):
            return None
        starts = np.append(0, stops[:-1] + ID_BYTES)
        return list(map(ids.tobytes().__getitem__, map(slice, starts.tolist(), stops.tolist())))
