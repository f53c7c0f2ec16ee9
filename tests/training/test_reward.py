import math

import pytest
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from rlhf_data import SettingsError
from rlhf_data.synthetic import text_pairs
from rlhf_data.synthetic.tokenizer import EOS
from rlhf_data.training import load_reward_model, sequence_scores, train_reward
from tests.training.tiny import causal_model


def test_it_learns(prepare):
    summary = train_reward(prepare(320, kind="comparison"), prepare(40, seed=1)).summary
    assert summary["first_loss"] == pytest.approx(math.log(2))
    assert summary["eval_accuracy"] > 0.9


@pytest.mark.parametrize("family", ["gpt2", "llama"])
@pytest.mark.parametrize("tokenizer_kwargs", [{}, {"pad_token": EOS}])
def test_plain_transformers_gives_our_scores(prepare, tmp_path, family, tokenizer_kwargs):
    rows = list(text_pairs(8))
    data = prepare(rows, kind="comparison", tokenizer_kwargs=tokenizer_kwargs)
    pad = data.tokenizer.pad_token
    model = train_reward(data, model=causal_model(family), steps=3, out=tmp_path / "out").model
    ours = sequence_scores(model, **data[:]["chosen"])
    assert ours.std() > 1e-3
    assert data.tokenizer.pad_token == pad

    loaded = AutoModelForSequenceClassification.from_pretrained(tmp_path / "out")
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "out")
    texts = [row["prompt"] + row["chosen"] + EOS for row in rows]
    torch.testing.assert_close(loaded(**tokenizer(texts, padding=True, return_tensors="pt")).logits[:, 0], ours)
    torch.testing.assert_close(loaded(**tokenizer(texts[0], return_tensors="pt")).logits[0, 0], ours[0])


def test_the_score_is_read_at_the_last_real_token_under_any_padding():
    model = AutoModelForSequenceClassification.from_config(causal_model("gpt2", num_labels=1, pad_token_id=9).config)
    expected = model.eval().score(model.transformer(torch.tensor([[4, 9, 5, 9]])).last_hidden_state)[0, -1]
    ids = torch.tensor([[4, 9, 5, 9, 9, 9], [9, 9, 4, 9, 5, 9], [9, 4, 9, 5, 9, 9]])
    mask = torch.tensor([[1, 1, 1, 1, 0, 0], [0, 0, 1, 1, 1, 1], [0, 1, 1, 1, 1, 0]])
    torch.testing.assert_close(sequence_scores(model, ids, mask), expected.expand(3))


def test_the_margin_counts_only_on_request(prepare):
    data = prepare([row | {"score_chosen": 5, "score_rejected": 3} for row in text_pairs(4)])
    assert train_reward(data).summary["first_loss"] == pytest.approx(math.log(2))
    assert train_reward(data, margin=True).summary["first_loss"] == pytest.approx(math.log(1 + math.exp(2)))
    with pytest.raises(SettingsError, match="No pair has a margin"):
        train_reward(prepare(), margin=True)


@pytest.mark.parametrize("family", ["granite", "mamba", "bloom"])
def test_any_family_trains_and_loads_again(prepare, tmp_path, family):
    data = prepare(4, kind="comparison")
    causal_model(family).save_pretrained(tmp_path / "causal")
    model, summary, _ = train_reward(data, model=tmp_path / "causal", steps=3, learning_rate=1e-3, out=tmp_path / "out")
    assert summary["last_loss"] < summary["first_loss"]
    batch = data[:]["chosen"]
    torch.testing.assert_close(
        sequence_scores(load_reward_model(tmp_path / "out"), **batch), sequence_scores(model, **batch)
    )
    again = train_reward(data, model=tmp_path / "out").summary
    assert again["first_loss"] < summary["last_loss"]  # the head was kept
    with pytest.raises(SettingsError, match="no score head"):
        load_reward_model(tmp_path / "causal")
