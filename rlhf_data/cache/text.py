"""An entry's rows as the text that they were made from, before any truncation."""

import math
from collections.abc import Iterator
from itertools import accumulate

import numpy as np

from rlhf_data.cache.entry import TOKENIZER
from rlhf_data.cache.store import Store
from rlhf_data.core.errors import TokenizerError
from rlhf_data.core.example import Example, Flag, Outline, Text
from rlhf_data.tokenization.spec import TokenizerSpec

_BLOCK = 4096


def examples(store: Store, ids: np.ndarray | None = None) -> Iterator[Example]:
    """The rows with these rising `ids`, or all. Each has its row id as its `line`."""
    if not (store.entry.path / TOKENIZER).is_dir():
        raise TokenizerError("This entry was made from token ids, so it has no text.")
    spec = TokenizerSpec.open(store.entry.path / TOKENIZER)
    ids = np.arange(len(store)) if ids is None else ids
    added = spec.special_ids | {*spec.facts.prefix, spec.facts.eos_id}
    saved = store.saved_text(ids)
    for start in range(0, len(ids), _BLOCK):
        block = ids[start : start + _BLOCK]
        rows, starts = store.locate(block)
        columns = store.columns(block)
        fields = rows[["prompt", "first", "second", "margin", "prompt_size", "flags"]].tolist()
        for place, (at, (*lengths, margin, size, flags)) in enumerate(zip(starts.tolist(), fields, strict=True)):
            text = next(saved)
            if not isinstance(text, Example):
                bounds = list(accumulate(lengths, initial=at))
                parts = [store.tokens[a:b].tolist() for a, b in zip(bounds, bounds[1:], strict=False)]  # noqa: RUF007
                if text is None:  # a plain row whose special tokens are all ours
                    parts = [[token for token in part if token not in added] for part in parts]
                text = Example(0, *_decode(spec, store.kind, parts, text, size))
            yield text._replace(
                line=int(block[place]),
                margin=None if math.isnan(margin) else float(str(np.float32(margin))),  # 0.1, not 0.10000000149
                desirable=bool(flags & Flag.DESIRABLE) if store.kind == "unpaired" else None,
                columns={name: values[place] for name, values in columns.items()} or None,
            )
        store.release()


def _decode(
    spec: TokenizerSpec, kind: str, parts: list[list[int]], outline: Outline | None, prompt_size: int
) -> tuple[Text, tuple[Text, ...]]:
    prompt, *responses = parts[: 3 if kind == "pair" else 2]
    # A character's bytes can lie on both sides of the boundary, so each side is decoded with its prompt.
    wholes = [spec.decode(prompt)] if kind == "prompt" else [spec.decode(prompt + side) for side in responses]
    answers = tuple(spec.decode(answer) for answer in responses if answer) if kind == "prompt" else None
    if outline is None:
        if answers is not None:
            return wholes[0], answers
        return wholes[0][:prompt_size], tuple(whole[prompt_size:] for whole in wholes)
    roles, skips, sizes = outline
    messages, at = [], 0
    for role, skip, size in zip(roles, skips, sizes, strict=False):
        at += skip + size
        messages.append({"role": role, "content": wholes[0][at - size : at]})
    if answers is not None:
        return messages, answers
    replies = (whole[at + skips[-2] : len(whole) - skips[-1]] for whole in wholes)
    return messages, tuple([{"role": "assistant", "content": reply}] for reply in replies)
