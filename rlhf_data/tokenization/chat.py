"""Rows of messages: what the template writes, with loss on the assistant's turns alone."""

from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property
from os.path import commonprefix
from typing import Any

from rlhf_data.core.example import ID_BYTES, Example, Flag, Gap, Message, Outline
from rlhf_data.core.settings import Settings
from rlhf_data.tokenization.boundaries import Tokens, first_ids, split, token_finder
from rlhf_data.tokenization.engine import Engine, Mode, common_length
from rlhf_data.tokenization.frames import Filled, Frames, strings_in
from rlhf_data.tokenization.omissions import Omissions
from rlhf_data.tokenization.spec import TokenizerSpec
from rlhf_data.tokenization.template import BUILT_IN, Refused, renderer, source_of
from rlhf_data.tokenization.turns import Turns


class ChatRows:
    def __init__(self, spec: TokenizerSpec, engine: Engine, settings: Settings, lossless: bool, mode: Mode) -> None:
        self._spec, self._engine, self._settings, self._lossless, self._mode = spec, engine, settings, lossless, mode
        self._prompts_only = settings.kind == "prompt"
        self._render = renderer(spec, settings.chat_template_kwargs, reference=mode == "reference")
        self._turns = Turns(self._render)
        self._find_special = token_finder(spec.facts.control_tokens)
        self._built_in = spec.facts.templates == {"default": BUILT_IN}
        self.omissions = Omissions(self._render)

    @cached_property
    def _frames(self) -> Frames:
        def is_plain(prompt: list[Message], reply: list[Message]) -> bool:
            example = Example(0, prompt, ("",) if self._prompts_only else (reply,))
            return not self._rendered(example).gaps

        facts, kwargs = self._spec.facts, self._settings.chat_template_kwargs
        source = source_of(self._spec, tools=bool(kwargs.get("tools")))
        return Frames(self._render, source, {**facts.named_tokens, **kwargs}, facts.control_tokens, is_plain)

    def encode(self, example: Example, notes: list[str]) -> Tokens:
        if self._built_in:
            notes.append("built_in_template")
        filled = self._frames.fill(example, self._prompts_only) if self._mode != "backend" else None
        if filled and self._mode == "fast":
            head, tails, ordinary = self._engine.encode_endings(filled[0], filled[1])
            prompt, responses, moved = split(head, tails)
            flags = Flag.CHAT | Flag.MOVED if moved else Flag.CHAT
            return self._finished(example, prompt, responses, flags, filled[2] if ordinary else None)
        self._check(example, notes)
        return self._rendered(example, filled)

    def shorten(self, example: Example, tokens: Tokens, budget: int) -> tuple[Tokens, int, int]:
        """Remove the oldest turns until the prompt fits, if it can.

        Also returns how many ids must stay at the prompt's start (the system message and the first header) and
        at its end (the generation prompt).
        """
        prompt: Any = example.prompt
        first = next((place for place, message in enumerate(prompt) if message["role"] != "system"), len(prompt))
        if first == len(prompt):
            return tokens, len(tokens.prompt) // ID_BYTES, 0

        def starting_at(place: int) -> list[Message]:
            return [message for message in prompt[:place] if message["role"] == "system"] + prompt[place:]

        def encoded(messages: list[Message]) -> Tokens:
            return self._rendered(example._replace(prompt=messages))

        if users := [place for place in range(first + 1, len(prompt)) if prompt[place]["role"] == "user"]:
            fits = bisect_left(
                users, True, key=lambda user: len(encoded(starting_at(user)).prompt) <= budget * ID_BYTES
            )
            prompt = starting_at(users[min(fits, len(users) - 1)])
            first = next(place for place, message in enumerate(prompt) if message["role"] != "system")
            tokens = encoded(prompt)
        if len(tokens.prompt) <= budget * ID_BYTES:
            return tokens, 0, 0
        ends = (first, len(prompt) - 1)
        other = encoded(
            [{**turn, "content": "Ω"} if place in ends else turn for place, turn in enumerate(prompt)]
        ).prompt
        head, tail = common_length(other, tokens.prompt), common_length(other[::-1], tokens.prompt[::-1])
        return tokens, head // ID_BYTES, tail // ID_BYTES

    def _rendered(self, example: Example, filled: Filled | None = None) -> Tokens:
        prompt: Any = example.prompt
        replies: Any = () if self._prompts_only else example.responses
        tools, kwargs, start = example.tools, example.template_kwargs, first_ids(self._spec.facts)
        alone = self._render(prompt, True, tools, kwargs) if prompt else ""
        texts = [self._render(prompt + reply, False, tools, kwargs) for reply in replies]
        shared = alone if all(text.startswith(alone) for text in texts) else commonprefix([alone, *texts])
        head, tails, ordinary = self._engine.encode_endings(shared, [text[len(shared) :] for text in (alone, *texts)])
        # With no prompt, a BOS that the template writes takes its place.
        ids, responses, moved = split(head, tails if prompt else [start, *tails[1:]])
        gaps: list[Gap] = []
        for side, (reply, text, response) in enumerate(zip(replies, texts, responses, strict=True)):
            begins_at_once = bool(prompt) and reply[0]["role"] == "assistant" and text.startswith(alone)
            if not (begins_at_once and len(reply) == 1):
                spans = self._turns.spans(prompt + reply, len(prompt), text, tools, kwargs)
                gaps += [(side, *gap) for gap in self._between(spans, text, ids, response, begins_at_once)]
        flags = Flag.CHAT | (Flag.MOVED if moved and prompt else 0)
        # The reference stores the same as the fast path, so that their entries compare byte for byte.
        agrees = filled and ordinary and [filled[0] + ending for ending in filled[1]] == [alone, *texts]
        outline = filled[2] if filled and agrees else None
        return self._finished(example, ids or start, responses, flags, outline)._replace(gaps=tuple(gaps))

    def _finished(
        self, example: Example, prompt: bytes, responses: list[bytes], flags: int, outline: Outline | None
    ) -> Tokens:
        if self._prompts_only:
            answers: Any = example.responses
            responses = list(map(self._engine.encode, answers))
            outline = outline if all(map(self._engine.is_ordinary, answers)) else None
        return Tokens(prompt, responses, flags, outline if outline and self._lossless else example)

    def _between(
        self, spans: list[tuple[int, int]], text: str, prompt: bytes, response: bytes, begins_at_once: bool
    ) -> Iterator[tuple[int, int]]:
        """The response's ids outside these spans of characters. One that lies across an edge counts as inside."""
        skipped, done = len(prompt) // ID_BYTES, 0
        positions = self._engine.positions(text, prompt + response, [edge for span in spans for edge in span])
        for (start, _), (stop, across) in zip(positions, positions, strict=True):
            if start - skipped > done and not begins_at_once:
                yield done, start - skipped
            done, begins_at_once = max(done, stop + across - skipped), False
        if done < len(response) // ID_BYTES:
            yield done, len(response) // ID_BYTES

    def _check(self, example: Example, notes: list[str]) -> None:
        """Refuse a row that would forge a turn, or lose part of itself to the template."""
        prompt: Any = example.prompt
        replies: Any = () if self._prompts_only else example.responses
        tools, kwargs = example.tools, example.template_kwargs
        if self._prompts_only and not prompt:
            raise Refused("missing_field", "the prompt has no message")
        for reply in replies:
            spoken = [message for message in reply if message["role"] == "assistant"]
            if not spoken:
                raise Refused("missing_field", "a response has no turn of the assistant")
            if not any(message["content"].strip() or message.get("tool_calls") for message in spoken):
                notes.append("empty_response")
        if special := self._find_special("\0".join(strings_in([prompt, replies, tools, kwargs]))):
            if not self._settings.keep_control_tokens:
                raise Refused("control_token", f"a message spells {special[0]}")
            notes.append("special_token")
        for messages in [prompt + reply for reply in replies] or [prompt]:
            if lost := self.omissions.find(messages, not replies, tools, kwargs):
                if not self._settings.allow_template_loss:
                    raise Refused("template_loss", f"the chat template leaves out {lost}")
                notes.append("template_loss")
