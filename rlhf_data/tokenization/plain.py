"""Rows of plain strings. Nothing is put between a prompt and its response."""

from typing import Any

from rlhf_data.core.example import ID_BYTES, Example, Flag
from rlhf_data.tokenization.boundaries import Tokens, first_ids, split, token_finder
from rlhf_data.tokenization.engine import Engine, pack
from rlhf_data.tokenization.spec import TokenizerSpec
from rlhf_data.tokenization.template import BUILT_IN, no_eos

_LONGEST_PROMPT_SIZE = 0xFFFF  # that a stored row can state


class PlainRows:
    def __init__(self, spec: TokenizerSpec, engine: Engine, prompts_only: bool, lossless: bool) -> None:
        facts = spec.facts
        self._engine, self._prompts_only, self._lossless = engine, prompts_only, lossless
        self._prefix, self._start = pack(*facts.prefix), first_ids(facts)
        self._bos = b"" if facts.bos_id is None else pack(facts.bos_id)
        self._eos = b"" if facts.eos_id is None else pack(facts.eos_id)
        self._find_special = token_finder(facts.control_tokens)
        self._has_template = facts.templates != {"default": BUILT_IN}

    def encode(self, example: Example, notes: list[str]) -> Tokens:
        prompt: Any = example.prompt
        texts: Any = example.responses
        if self._prompts_only:
            head, tails, ordinary = self._engine.encode_endings(prompt, ("",))
            ids, moved = head + tails[0], False
            responses = list(map(self._engine.encode, texts))
            ordinary = ordinary and all(map(self._engine.is_ordinary, texts))
            if prompt.endswith(" "):
                notes.append("trailing_space")
        else:
            head, tails, ordinary = self._engine.encode_endings(prompt, ("", *texts))
            ids, responses, moved = split(head, tails)
            if not all(map(str.strip, texts)):
                notes.append("empty_response")
            if prompt[-1:].isalnum() and prompt[-1].isascii() and any(text[:1].isalnum() for text in texts):
                notes.append("glued_words")
        special = self._find_special("".join((prompt, *texts)))
        if special:
            notes.append("special_token")
        if self._has_template:
            notes.append("template_unused")

        if not ids.startswith(self._prefix):
            ids = self._prefix + ids
        ids = ids or self._start
        if self._bos and ids.startswith(self._bos):
            ids = self._bos + _strip_start(ids, self._bos)
        if not self._prompts_only:
            if ids == self._bos:
                responses = [_strip_start(response, ids) for response in responses]
            responses = list(map(self._closed, responses))
        decodes = self._lossless and ordinary and not special and len(prompt) <= _LONGEST_PROMPT_SIZE
        return Tokens(ids, responses, Flag.MOVED if moved else 0, None if decodes else example)

    def shorten(self, example: Example, tokens: Tokens, budget: int) -> tuple[Tokens, int, int]:
        """Plain text has no turns to remove. Returns how many ids must stay at the prompt's start and end."""
        start = self._prefix or self._bos
        return tokens, len(start) // ID_BYTES if tokens.prompt.startswith(start) else 0, 0

    def _closed(self, response: bytes) -> bytes:
        if not (eos := self._eos):
            raise no_eos()
        stop = len(response)
        while response.endswith(eos, 0, stop):
            stop -= ID_BYTES
        return response[:stop] + eos


def _strip_start(ids: bytes, token: bytes) -> bytes:
    start = 0
    while ids.startswith(token, start):
        start += ID_BYTES
    return ids[start:]
