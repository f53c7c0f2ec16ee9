"""Examples in, encoded and dropped rows out. This is the layer's way in."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from rlhf_data.core.example import ID_BYTES, Dropped, Encoded, Example, Flag
from rlhf_data.core.settings import Settings
from rlhf_data.tokenization.chat import ChatRows
from rlhf_data.tokenization.engine import Engine, Mode
from rlhf_data.tokenization.lengths import Lengths
from rlhf_data.tokenization.plain import PlainRows
from rlhf_data.tokenization.spec import TokenizerSpec
from rlhf_data.tokenization.survey import Survey
from rlhf_data.tokenization.template import Refused


@dataclass
class Encoding:
    rows: list[Encoded] = field(default_factory=list)
    dropped: list[Dropped] = field(default_factory=list)
    notes: Counter[str] = field(default_factory=Counter)


class RowEncoder:
    def __init__(self, spec: TokenizerSpec, settings: Settings, survey: Survey, mode: Mode) -> None:
        engine = Engine(spec, survey, mode)
        self._plain = PlainRows(spec, engine, settings.kind == "prompt", survey.lossless)
        self._chat = ChatRows(spec, engine, settings, survey.lossless, mode)
        self._lengths = Lengths(settings)
        self._prompts_only = settings.kind == "prompt"

    def encode(self, examples: Sequence[Example]) -> Encoding:
        self._chat.omissions.forget()
        encoding = Encoding()
        noted: list[str] = []
        for example in examples:
            notes: list[str] = []
            try:
                encoding.rows.append(self._row(example, notes))
            except Refused as refusal:
                encoding.dropped.append(Dropped(example.line, *refusal.args))
            else:
                if notes:
                    noted += set(notes)
        encoding.notes.update(sorted(noted))
        return encoding

    def _row(self, example: Example, notes: list[str]) -> Encoded:
        plain = type(example.prompt) is str
        rows = self._plain if plain else self._chat
        tokens = rows.encode(example, notes)
        if not self._lengths.fits(tokens):
            _refuse_identical(tokens.responses)  # the truer reason, since no larger max_length would save the row
            whole = tokens
            tokens = self._lengths.cut(whole, lambda budget: rows.shorten(example, whole, budget))._replace(
                text=example
            )
            notes.append("truncated")
        prompt, responses, flags, text, gaps = tokens
        _refuse_identical(responses)
        if gaps:
            flags |= Flag.GAPS
        if not self._prompts_only and (
            not all(responses) or (gaps and any((b - a) * ID_BYTES == len(responses[side]) for side, a, b in gaps))
        ):
            raise Refused("template_loss", "the chat template writes no token for a response")
        if example.desirable:
            flags |= Flag.DESIRABLE
        if example.once:
            flags |= Flag.ONCE
        first, second, *_ = *responses, b"", b""
        size = len(example.prompt) if plain and text is None else 0
        return Encoded(example.line, prompt, first, second, flags, example.margin, gaps, example.columns, size, text)


def _refuse_identical(responses: list[bytes]) -> None:
    if len(responses) == 2 and responses[0] == responses[1]:
        raise Refused("identical", "both responses have the same ids")
