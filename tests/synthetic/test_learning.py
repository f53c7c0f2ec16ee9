"""The planted preference can be learnt, and only from the labels."""

import pytest
import torch

from rlhf_data import DPOSyntheticDataProcessor

SIDES = ("chosen", "rejected")


def processor(**changes):
    base = {"num_examples": 4096, "vocab_size": 256, "max_sequence_length": 64, "batch_size": 32}
    return DPOSyntheticDataProcessor(base, **changes)


def one_batch(**changes):
    return next(iter(processor(batch_size=4096, **changes).create_dataloader()))


def accuracy(gaps):
    return ((gaps > 0) + (gaps == 0) / 2).mean().item()


def gaps(weights, batch):
    """A bag of ids: a side's score is the mean weight of its tokens."""
    masks = [batch[f"{side}_attention_mask"] for side in SIDES]
    scores = [(weights[batch[f"{s}_input_ids"]] * m).sum(1) / m.sum(1) for s, m in zip(SIDES, masks, strict=True)]
    return scores[0] - scores[1]


def trained(shuffle_labels=False, **changes):
    draw = torch.Generator().manual_seed(changes.get("seed", 0))
    made = processor(**changes)
    weights = torch.zeros(made.vocab_size, requires_grad=True)
    optimizer = torch.optim.Adam([weights], lr=0.1)
    for batch in made.create_dataloader():
        signs = torch.randint(2, (32,), generator=draw) * 2 - 1 if shuffle_labels else 1
        optimizer.zero_grad()
        torch.nn.functional.softplus(-signs * gaps(weights, batch)).mean().backward()
        optimizer.step()
    return weights.detach()


@pytest.mark.parametrize(
    "changes", [{}, {"vocab_size": 16, "max_sequence_length": 8}, {"vocab_size": 50_257}, {"max_sequence_length": 256}]
)
def test_a_tiny_model_learns_the_rule(changes):
    assert accuracy(gaps(trained(**changes), one_batch(seed=100, **changes))) > 0.9


def test_it_learns_through_noise():
    assert accuracy(gaps(trained(label_noise=0.1), one_batch(seed=100))) > 0.9


def test_shuffled_labels_leave_it_at_chance():
    held_out = one_batch(seed=100)
    scores = torch.tensor([accuracy(gaps(trained(shuffle_labels=True, seed=seed), held_out)) for seed in range(5)])
    assert scores.mean() == pytest.approx(0.5, abs=0.06) and (scores - 0.5).abs().max() < 0.15


@pytest.mark.parametrize("width", [32, 512])
def test_no_untrained_model_is_lucky(width):
    draw, batch = torch.Generator().manual_seed(0), one_batch(max_sequence_length=width)
    batch = {key: value[:500] for key, value in batch.items()}
    assert all(0.3 < accuracy(gaps(torch.randn(256, generator=draw), batch)) < 0.7 for _ in range(30))


@pytest.mark.parametrize("noise", [0, 0.2, 0.5, 1])
def test_label_noise_is_the_share_of_swapped_pairs(noise):
    clean, noisy, reward = one_batch(), one_batch(label_noise=noise), processor().true_reward
    wrong = reward(noisy["chosen_input_ids"]) < reward(noisy["rejected_input_ids"])
    assert wrong.float().mean() == pytest.approx(noise, abs=0.025 if 0 < noise < 1 else 0)
    for side, other in (SIDES, SIDES[::-1]):
        expected = torch.where(wrong[:, None], clean[f"{other}_input_ids"], clean[f"{side}_input_ids"])
        assert torch.equal(noisy[f"{side}_input_ids"], expected)


# Of the 33 lengths, both sides get the same once in 33 times, which counts as half.
@pytest.mark.parametrize(("bias", "longer_wins"), [(0, 0.5), (0.5, 0.75 - 1 / 132), (1, 1 - 1 / 66)])
def test_length_tells_only_if_asked_to(bias, longer_wins):
    batch = one_batch(length_bias=bias)
    longer = batch["chosen_attention_mask"].sum(1) - batch["rejected_attention_mask"].sum(1)
    assert accuracy(longer) == pytest.approx(longer_wins, abs=0.025)
    assert (processor().true_reward(batch["chosen_input_ids"]) > 0).all()
