import random

import pytest
import torch

from rlhf_data import SettingsError
from rlhf_data.synthetic import tiny_tokenizer
from rlhf_data.training import DRYLogitsProcessor
from tests.training.tiny import causal_model

TWICE = [1, 2, 0, 3, 4, 5, 1, 2, 0, 3, 4]


def penalties(context, vocabulary=10, **settings):
    scores = DRYLogitsProcessor(**settings)(torch.tensor([context]), torch.zeros(1, vocabulary))[0]
    return {token: -score for token, score in enumerate(scores.tolist()) if score}


def naive(context, vocabulary, multiplier, base, allowed_length, breakers, span):
    """The definition, read aloud."""
    context = context[-span:] if span else context
    result = [0.0] * vocabulary
    for place, token in enumerate(context):
        for n in range(allowed_length, min(place, 50) + 1):
            suffix = context[-n:]
            if context[place - n : place] == suffix and not breakers & {*suffix, token}:
                result[token] = max(result[token], multiplier * base ** (n - allowed_length))
    return result


@pytest.mark.parametrize(
    ("context", "settings", "expected"),
    [
        ([1, 2, 3, 1], {}, {}),
        ([1, 2, 3, 4, 9, 2, 3, 5, 8, 3, 6, 1, 2, 3], {}, {4: 1.4, 5: 0.8}),
        (TWICE, {}, {5: 4.2875}),
        (TWICE, {"sequence_breakers": [0]}, {5: 0.8}),
        (TWICE, {"sequence_breakers": [4]}, {}),
        (TWICE, {"sequence_breakers": [5]}, {}),
        (TWICE, {"multiplier": 0}, {}),
        ([7] * 6, {}, {7: 4.2875}),
        ([7] * 6, {"range": 4}, {7: 1.4}),
        ([7] * 6, {"range": 2}, {}),
        ([7], {}, {}),
        ([7] * 200, {"multiplier": 1, "base": 1.1}, {7: 1.1**48}),
    ],
)
def test_worked_values(context, settings, expected):
    assert penalties(context, **settings) == pytest.approx(expected)


@pytest.mark.parametrize("told_by", ["attention_mask", "pad_token_id"])
def test_left_padded_batches_equal_the_naive_version_on_bare_rows(told_by):
    rng = random.Random(0)
    for _ in range(60):
        vocabulary, rows = rng.choice([2, 3, 6]), []
        for _ in range(4):
            loop = rng.choices(range(vocabulary), k=rng.randint(1, 9))
            row = [token if rng.random() < 0.97 else 1 for token in loop * 80][: rng.randint(1, 80)]
            rows.append([1, *row] if told_by == "pad_token_id" else row)  # the pad id, 0, is a real token too
        width = max(map(len, rows))
        ids = torch.tensor([[0] * (width - len(row)) + row for row in rows])
        mask = torch.tensor([[0] * (width - len(row)) + [1] * len(row) for row in rows])
        settings = rng.uniform(0.1, 2), rng.uniform(1, 1.3), rng.randint(1, 4)
        settings += set(rng.sample(range(vocabulary), rng.randint(0, 1))), rng.choice([None, 0, 5, 60])
        scores = torch.randn(4, vocabulary, generator=torch.Generator().manual_seed(0))
        before = scores.clone()
        found = DRYLogitsProcessor(*settings, **{told_by: mask if told_by == "attention_mask" else 0})(ids, scores)
        torch.testing.assert_close(found, before - torch.tensor([naive(row, vocabulary, *settings) for row in rows]))
        assert torch.equal(scores, before)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("base", [1.75, 1e9])
def test_stays_finite_and_leaves_a_banned_token_banned(dtype, base):
    scores = torch.tensor([[-60000, 1], [-torch.inf, 1]], dtype=dtype)
    found = DRYLogitsProcessor(base=base)(torch.zeros(2, 100, dtype=torch.int64), scores)
    assert found.dtype == dtype
    assert -torch.inf < found[0, 0] < scores[0, 0]
    assert found[1].tolist() == [-torch.inf, 1]


def test_a_string_breaks_at_every_token_that_contains_it():
    tokenizer = tiny_tokenizer()
    context = tokenizer.encode("1 good23#1 good23")
    size, after = len(tokenizer), ord("#")
    assert penalties(context, size, tokenizer=tokenizer) == pytest.approx({after: 0.8 * 1.75**2})
    assert penalties(context, size, tokenizer=tokenizer, sequence_breakers=["oo"]) == pytest.approx({after: 0.8})
    for usual in '\n:"*':
        assert penalties(tokenizer.encode(f"1{usual}2#1{usual}2"), size, tokenizer=tokenizer) == {}


def test_a_pad_id_outside_the_logits_is_ignored():
    assert penalties([99, 99, 99, 9, 9], vocabulary=10) == {}


@pytest.mark.parametrize("beams", [1, 2])
def test_stops_a_model_from_looping_in_generate(beams):
    model, prompts = causal_model("gpt2"), torch.tensor([[257, 257, 5, 6], [1, 2, 3, 4]])
    mask = (prompts != 257).long()

    def repeats(*processors):
        rows = model.generate(
            prompts, attention_mask=mask, max_new_tokens=30, num_beams=beams, logits_processor=list(processors)
        )
        return sum(27 - len({tuple(gram) for gram in row[4:].unfold(0, 4, 1).tolist()}) for row in rows)

    assert repeats() > 20
    assert repeats(DRYLogitsProcessor(attention_mask=mask)) == 0


@pytest.mark.parametrize(
    "settings",
    [
        {"multiplier": -1},
        {"multiplier": float("nan")},
        {"base": 0.5},
        {"allowed_length": 0},
        {"range": -1},
        {"sequence_breakers": ["\n"]},
        {"sequence_breakers": [-1]},
    ],
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(SettingsError):
        DRYLogitsProcessor(**settings)
