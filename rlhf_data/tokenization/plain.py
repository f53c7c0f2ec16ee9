"""Rows of plain strings. Nothing is put between a prompt and its response."""

import string
from typing import Any

from rlhf_data.core.example import ID_BYTES, Example, new
from rlhf_data.tokenization.boundaries import Tokens, first_ids, split, token_finder
from rlhf_data.tokenization.engine import Pieces, Texts
from rlhf_data.tokenization.fast import pack
from rlhf_data.tokenization.spec import TokenizerSpec
from rlhf_data.tokenization.template import BUILT_IN, no_eos

_LONGEST_PROMPT_SIZE = 0xFFFF  # that a stored row can state
_WORD = frozenset(string.ascii_letters + string.digits)  # other scripts need no space between words


class PlainRows:
    def __init__(self, spec: TokenizerSpec, prompts_only: bool, lossless: bool) -> None:
        facts = spec.facts
        self._prompts_only, self._lossless = prompts_only, lossless
        self._prefix, self._start = pack(*facts.prefix), first_ids(facts)
        self._bos = b"" if facts.bos_id is None else pack(facts.bos_id)
        self._eos = b"" if facts.eos_id is None else pack(facts.eos_id)
        self._find_special = token_finder(facts.control_tokens)
        self._has_template = facts.templates != {"default": BUILT_IN}

    def texts(self, example: Any) -> Texts:
        if self._prompts_only:
            return example.prompt, ("",), example.responses, None
        return example.prompt, ("", *example.responses), (), None

    def encode(self, example: Any, _: Texts, pieces: Pieces, notes: list[str]) -> Tokens:
        prompt, texts, (parts, ordinary) = example.prompt, example.responses, pieces
        bos, eos, special = self._bos, self._eos, self._find_special(prompt)
        if self._prompts_only:
            ids, responses, flags = parts[0] + parts[1], parts[2:], 0
            special = special or self._find_special("".join(texts))
            if prompt.endswith(" "):
                notes.append("trailing_space")
        else:
            ids, responses, flags = split(parts)
            ends_in_word = prompt[-1:] in _WORD
            for text in texts:
                special = special or self._find_special(text)
                if not text or text.isspace():
                    notes.append("empty_response")
                elif ends_in_word and text[0].isalnum():
                    notes.append("glued_words")
        if special:
            notes.append("special_token")
        if self._has_template:
            notes.append("template_unused")

        if not ids.startswith(self._prefix):
            ids = self._prefix + ids
        ids = ids or self._start
        if bos and ids.startswith(bos):
            ids = bos + _strip_start(ids, bos)
        if not self._prompts_only:
            if not eos:
                raise no_eos()
            if ids == bos:
                responses = [_strip_start(response, bos) for response in responses]
            responses = [(_strip_end(side, eos) if side.endswith(eos) else side) + eos for side in responses]
        decodes = self._lossless and ordinary and not special and len(prompt) <= _LONGEST_PROMPT_SIZE
        return new(Tokens, (ids, responses, flags, None if decodes else example, ()))

    def shorten(self, example: Example, tokens: Tokens, budget: int) -> tuple[Tokens, int, int]:
        """Plain text has no turns to remove. Returns how many ids must stay at the prompt's start and end."""
        start = self._prefix or self._bos
        return tokens, len(start) // ID_BYTES if tokens.prompt.startswith(start) else 0, 0


def _strip_end(ids: bytes, token: bytes) -> bytes:
    stop = len(ids)
    while ids.endswith(token, 0, stop):
        stop -= ID_BYTES
    return ids[:stop]


def _strip_start(ids: bytes, token: bytes) -> bytes:
    start = 0
    while ids.startswith(token, start):
        start += ID_BYTES
    return ids[start:]
