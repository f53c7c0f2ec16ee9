"""Rows as the model sees them: decoded from the stored ids, in spans that say where the loss applies."""

from collections.abc import Iterator
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np

from rlhf_data.cache.entry import TOKENIZER
from rlhf_data.cache.store import Store
from rlhf_data.core.errors import SettingsError
from rlhf_data.core.example import Flag
from rlhf_data.host.console import printable
from rlhf_data.tokenization.spec import TokenizerSpec

LEGEND = "⟦tokens with loss⟧   ‹special token›   ↵ line break   ✂ cut"
PARTS = ("prompt", "chosen", "rejected", "completion", "answer")
_CUTS = (Flag.PROMPT_CUT, Flag.FIRST_CUT, Flag.SECOND_CUT)
_EXCERPT = 48  # tokens
_CONTEXT = 4  # tokens, enough to hold the bytes of one character
_GREEN, _RED, _YELLOW, _CYAN, _BOLD, _DIM = "32", "31", "33", "36", "1", "2"


class Viewer:
    """Makes views of rows: JSON values, which the terminal, the audit and its page all show."""

    def __init__(self, store: Store) -> None:
        self.store = store
        names = {"pair": ("chosen", "rejected"), "prompt": ("answer",) * store.has_answers}
        self.response_names: tuple[str, ...] = names.get(store.kind, ("completion",))

    @cached_property
    def spec(self) -> TokenizerSpec | None:
        """None for an entry that was made from ids."""
        folder = self.store.entry.path / TOKENIZER
        return TokenizerSpec.open(folder) if folder.is_dir() else None

    @cached_property
    def specials(self) -> dict[int, str]:
        """Each special token's id and spelling."""
        if self.spec is None:
            return {} if self.store.eos_id is None else {self.store.eos_id: "EOS"}
        return {token: name for name, token in self.spec.facts.control_tokens.items()}

    def row(self, row_id: int) -> dict[str, Any]:
        """A whole row. Each part has its `ids`, `loss_mask`, `text` and `spans`, and whether it was `cut`."""
        view, parts = self._open(row_id)
        for name, (ids, loss, before) in parts.items():
            spans = list(self._spans(ids, loss, before))
            text = "".join(span["text"] for span in spans)
            view[name] |= {"ids": ids, "loss_mask": loss, "text": text, "spans": spans}
        return view

    def excerpt(self, row_id: int, **focus: int) -> dict[str, Any]:
        """A row in brief. A long part shows its ends, or what lies around the token that `focus` gives for it."""
        view, parts = self._open(row_id)
        for name, (ids, loss, before) in parts.items():
            if len(ids) <= _EXCERPT * 3 // 2:
                windows = [(0, len(ids))]
            elif name in focus:
                windows = [(max(0, focus[name] - _EXCERPT // 4), min(len(ids), focus[name] + _EXCERPT * 3 // 4))]
            else:
                windows = [(0, _EXCERPT * 2 // 3), (len(ids) - _EXCERPT // 3, len(ids))]
            spans: list[dict[str, Any]] = []
            shown = 0
            for start, stop in [*windows, (len(ids), len(ids))]:
                if start > shown:
                    spans.append({"skipped": start - shown})
                context = (before + ids[max(0, start - _CONTEXT) : start])[-_CONTEXT:]
                spans += self._spans(ids[start:stop], loss[start:stop], context)
                shown = stop
            view[name]["spans"] = spans
        return view

    def _open(self, row_id: int) -> tuple[dict[str, Any], dict[str, tuple[list[int], list[int], list[int]]]]:
        """What every view has, and each part's ids, loss mask and the few ids that come before it."""
        store, index = self.store, np.array([row_id])
        if not 0 <= row_id < len(store):
            raise SettingsError(f"There is no row {row_id}. This entry has rows 0 to {len(store) - 1}.")
        record = store.locate(index)[0][0]
        file, line = store.origin(row_id)
        view: dict[str, Any] = {"row": row_id, "file": file, "line": line}
        if not np.isnan(record["margin"]):
            view["margin"] = float(str(record["margin"]))  # the float32's own digits
        if store.kind == "unpaired":
            view["desirable"] = bool(record["flags"] & Flag.DESIRABLE)
        if store.column_types:
            view["columns"] = {name: values[0] for name, values in store.columns(index).items()}

        prompt, *responses = (ids.tolist() for ids in store.parts(row_id))
        is_trained = store.kind != "prompt"  # an answer is encoded apart, and is no target
        masks = [np.full(len(ids), is_trained, np.int8) for ids in responses]
        for side, start, stop in store.gaps(index)[0]:
            masks[side][start:stop] = 0
        parts: dict[str, Any] = {"prompt": (prompt, [0] * len(prompt), [])}
        for name, ids, mask in zip(self.response_names, responses, masks, strict=False):
            parts[name] = ids, mask.tolist(), prompt[-_CONTEXT:] if is_trained else []
        for (name, (ids, loss, _)), cut in zip(parts.items(), _CUTS, strict=False):
            view[name] = {"tokens": len(ids), "loss_tokens": sum(loss), "cut": bool(record["flags"] & cut)}
        return view, parts

    def _spans(self, ids: list[int], loss: list[int], before: list[int]) -> Iterator[dict[str, Any]]:
        """Runs of ordinary tokens that agree in loss, and each special token alone."""
        start = 0
        for (has_loss, special), group in groupby(zip(loss, map(self.specials.__contains__, ids), strict=True)):
            run = ids[start : (start := start + len(list(group)))]
            texts = [self.specials[token] for token in run] if special else [self.decode(run, before)]
            yield from ({"text": text, "loss": bool(has_loss), "special": special} for text in texts)
            before = (before + run[-_CONTEXT:])[-_CONTEXT:]

    def decode(self, ids: list[int], before: list[int]) -> str:
        """Decoded alone, a run could lose its leading space, so it is decoded after the tokens before it."""
        if self.spec is None:
            return "".join(f" {token}" for token in ids) + " "
        head, both = self.spec.decode(before), self.spec.decode(before + ids)
        return both[len(head) :] if both.startswith(head) else both[len(head.rstrip("\ufffd")) :]


def place_of(view: dict[str, Any]) -> str:
    """Where a kept or dropped row lies in its source, on one line."""
    return one_line(f"{view['file']}:{view['line']}")


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def format_row(view: dict[str, Any], colour: bool = False) -> str:
    """A view for the terminal. Marks say all that colour does, and a bar keeps the data's lines apart from ours."""

    def paint(text: str, *codes: str) -> str:
        return f"\x1b[{';'.join(codes)}m{text}\x1b[0m" if colour and text and codes else text

    values = {name: view[name] for name in ("margin", "desirable") if name in view} | view.get("columns", {})
    heading = [paint(f"Row {view['row']}", _BOLD), place_of(view), *(one_line(f"{k}={v!r}") for k, v in values.items())]
    lines = ["  ".join(heading)]
    for name in (name for name in PARTS if name in view):
        part, body = view[name], ""
        tint = _RED if name == "rejected" or view.get("desirable") is False else _GREEN
        for has_loss, spans in groupby(part["spans"], key=lambda span: span.get("loss")):
            pieces = []
            for span in spans:
                if "skipped" in span:
                    pieces.append(paint(f" [{span['skipped']:,} tokens] ", _DIM))
                elif span["special"]:
                    pieces.append(paint(f"‹{one_line(span['text'])}›", _BOLD, tint if has_loss else _CYAN))
                else:
                    text = printable(span["text"]).replace("\n", "↵\n")
                    pieces.append("\n".join(paint(line, *[tint] * bool(has_loss)) for line in text.split("\n")))
            body += "".join(["⟦", *pieces, "⟧"] if has_loss else pieces)
        facts = [f"{part['tokens']:,} token{'s' * (part['tokens'] != 1)}"]
        facts.append(f"{part['loss_tokens']:,} with loss" if part["loss_tokens"] else "no loss")
        if part["cut"]:
            facts.append(paint("✂ older text was cut" if name == "prompt" else "✂ its end was cut", _YELLOW))
            body += paint("✂", _YELLOW) * (name != "prompt")
        lines.append(f"{paint(name, _BOLD)} ({', '.join(facts)})")
        lines += [f"{paint('│', _DIM)} {line}" for line in body.removesuffix("\n").split("\n")]
    return "\n".join(lines)
