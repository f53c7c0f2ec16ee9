"""The shortcuts give the ids of `AutoTokenizer`."""

import copy
import json
import random
import sys
import unicodedata

import numpy as np
import pytest
from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerFast

from rlhf_data.tokenization.engine import Engine
from rlhf_data.tokenization.fast import _SEPARATOR, FastEngine
from tests.tokenization.tools import CAUSAL, PYTHIA, Tokenizing, named

PIECES = [
    *"abcXYZ0189'\"-_.,:!?()<>|\n\t\r\x04\x16",
    *[" "] * 8,
    *["   ", "\n\n", "'s", "'T", " the", "ing", "1.", "aaaa", "-----", "0000", "<|endoftext|>", "<|end|>", "</s>"],
    *[
        "é",
        "e\u0301",
        "\u0301",
        "\u07fd\u0316",
        "Å",
        "ﬁ",
        "\xa0",
        "\u2028",
        "\u200d",
        "▁",
        "Ġ",
        "中文",
        "。",
        "\u1100\u1161",
    ],
    *["🙂", "❤\ufe0f", "\U000323b0", "\U00010940", "\U0005ffff", "\ue000", "क्षि", "٣"],
]
SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
has_engine = pytest.mark.skipif(sys.platform != "linux", reason="the fast engine has no wheel here")


def noise(rng, most):
    return "".join(rng.choices(PIECES, k=rng.randint(0, most)))


def listed(ids):
    return np.frombuffer(ids, np.uint32).tolist()


def check(rules, rounds):
    rng, engine = random.Random(1), Engine(rules.spec, rules.survey, "fast")
    rows = [(noise(rng, 14), ["", noise(rng, 5)], (), None) for _ in range(rounds)]
    for (start, endings, _, _), ((head, *tails), _) in zip(rows, engine.encode_rows(rows), strict=True):
        expected = rules.reference([start + ending for ending in endings], add_special_tokens=False).input_ids
        assert [listed(head + tail) for tail in tails] == expected, (start, endings)


@pytest.mark.parametrize("name", [*CAUSAL, "t5-small", "bert-base-uncased"])
def test_random_text(name):
    check(named(name), 2500)


@has_engine
@pytest.mark.parametrize("name", CAUSAL)
def test_these_tokenizers_are_on_the_fast_path(name):
    assert named(name).survey.fast and named(name).survey.cuts
    assert named(name).survey.joins == ("phi-3" not in name)  # which marks the start of a text


@has_engine
@pytest.mark.parametrize(
    ("digits", "normalizer", "whole_words"),
    [pytest.param(r"\p{N}{1,3}", None, True, id="llama-3"), pytest.param(r"\p{N}", {"type": "NFC"}, False, id="qwen")],
)
def test_the_splitting_of_other_families(digits, normalizer, whole_words):
    definition = json.loads(named("gpt2").reference.backend_tokenizer.to_str())
    split = {
        "type": "Split",
        "pattern": {"Regex": SPLIT.replace("DIGITS", digits)},
        "behavior": "Isolated",
        "invert": False,
    }
    to_bytes = {**definition["pre_tokenizer"], "use_regex": False}
    definition.update(normalizer=normalizer, pre_tokenizer={"type": "Sequence", "pretokenizers": [split, to_bytes]})
    definition["model"]["ignore_merges"] = whole_words
    rules = Tokenizing(PreTrainedTokenizerFast(tokenizer_object=Tokenizer.from_str(json.dumps(definition))))
    assert rules.survey.fast
    check(rules, 2500)


@has_engine
@pytest.mark.parametrize("name", CAUSAL)
def test_every_code_point_that_is_trusted_to_the_engine(name):
    rules = named(name)
    engine, fast = Engine(rules.spec, rules.survey, "backend"), FastEngine(rules.spec, rules.survey.missing_bytes)
    characters = [chr(point) for point in range(0x110000) if unicodedata.category(chr(point)) not in ("Cn", "Cs")]
    # Ideographs, syllables and private use come in long runs of one class.
    varied = [
        c
        for c in characters
        if ord(c) % 64 == 0 or not ("\u3400" <= c < "\ud7a4" or c >= "\U00020000") or c > "\U0010fffd"
    ]
    texts = [f"a{c}'s {c}1" for c in varied if engine.is_ordinary(c.encode())]
    assert len(texts) > 40_000
    blocks = ["\n".join(texts[start : start + 100]) for start in range(0, len(texts), 100)]
    found = fast.encode_each([block.encode() for block in blocks])
    assert list(map(listed, found)) == rules.reference(blocks, add_special_tokens=False).input_ids


@pytest.mark.parametrize("name", CAUSAL)
def test_text_that_spells_the_engines_separator(name):
    text = f"a{_SEPARATOR}b"
    assert named(name)(text, kind="prompt").prompt == named(name).reference(text).input_ids


@pytest.mark.parametrize("name", ["gpt2", "t5-small"])
def test_a_long_text_that_tokenizers_gets_in_parts(name):
    rules, rng = named(name), random.Random(0)
    text = "".join(rng.choices(PIECES, k=40_000)) + "1" * 70_000
    (ids,), _ = Engine(rules.spec, rules.survey, "fast").encode_texts([text])
    assert listed(ids) == rules.reference(text, add_special_tokens=False, verbose=False).input_ids


def test_a_unigram_models_ties_survive_being_copied():
    tokenizer, text = named("t5-small").reference, "a -------"
    assert copy.deepcopy(tokenizer).tokenize(text) != tokenizer.tokenize(text)
    assert Tokenizing(tokenizer)(text, kind="prompt").prompt == tokenizer(text).input_ids[:-1]


def test_an_added_token_that_spans_words_turns_off_cutting():
    tokenizer = copy.deepcopy(named(PYTHIA).reference)
    tokenizer.add_tokens(["New York"])
    assert Tokenizing(tokenizer)("I love New York", ".").prompt == tokenizer("I love New York").input_ids


def test_without_the_engine_the_ids_are_the_same(monkeypatch):
    monkeypatch.setitem(sys.modules, "gigatoken", None)
    rules = Tokenizing(named("gpt2").reference)
    assert not rules.survey.fast
    check(rules, 200)
