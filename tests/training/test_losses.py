import math

import pytest
import torch
from torch import tensor

from rlhf_data.training import dpo_loss, gae, policy_loss, reward_loss, token_rewards, value_loss, whiten
from rlhf_data.training.losses import accuracy

NAN = float("nan")


def test_dpo_worked_value():
    loss = dpo_loss(tensor([-10.0]), tensor([-12.0]), tensor([-11.0]), tensor([-11.0]), beta=0.1)
    assert loss.item() == pytest.approx(0.598139, abs=1e-6)


def test_bradley_terry_with_and_without_a_margin():
    chosen, rejected = tensor([2.0, 0.0]), tensor([1.0, 0.0])
    assert reward_loss(chosen, rejected).item() == pytest.approx((math.log(1 + math.exp(-1)) + math.log(2)) / 2)
    expected = (math.log(2) + math.log(1 + math.exp(3))) / 2
    assert reward_loss(chosen, rejected, tensor([1.0, 3.0])).item() == pytest.approx(expected)
    assert reward_loss(tensor([-500.0]), tensor([500.0])).item() == 1000


def test_a_tie_is_half_right():
    assert accuracy(tensor([1.0, 1.0, 0.0, 0.0]), tensor([0.0, 0.0, 0.0, 1.0])) == 0.625


def test_the_score_goes_to_the_last_unmasked_token():
    mask = tensor([[0, 1, 0, 1, 0], [0, 0, 0, 0, 0]])
    logprobs = tensor([[NAN, -1.0, NAN, -3.0, NAN], [NAN] * 5])
    rewards = token_rewards(tensor([7.0, 9.0]), logprobs, torch.full((2, 5), -2.0), mask)
    torch.testing.assert_close(rewards, tensor([[0, -0.05, 0, 7.05, 0], [0.0] * 5]))


def test_gae_steps_over_masked_tokens():
    # Last: 2 - 1 = 1. First: (1 + 0.5 * 1 - 0.5) + 0.5 * 0.5 * 1 = 1.25.
    rewards, values, mask = tensor([[1, NAN, 2, NAN]]), tensor([[0.5, NAN, 1, NAN]]), tensor([[1, 0, 1, 0]])
    advantages, returns = gae(rewards, values, mask, gamma=0.5, lam=0.5)
    assert advantages.tolist() == [[1.25, 0, 1, 0]]
    assert returns.tolist() == [[1.75, 0, 2, 0]]


def test_gae_is_the_discounted_sum_of_errors_over_the_unmasked_tokens():
    torch.manual_seed(0)
    rewards, values, mask = torch.randn(30, 9), torch.randn(30, 9), torch.rand(30, 9) < 0.5
    for settings, gamma, lam in [({}, 1, 0.95), ({"gamma": 0.9, "lam": 0.7}, 0.9, 0.7)]:
        advantages, _ = gae(rewards, values, mask, **settings)
        for row, live in enumerate(mask):
            value = [*values[row, live].tolist(), 0]
            errors = [reward + gamma * value[t + 1] - value[t] for t, reward in enumerate(rewards[row, live].tolist())]
            sums = [sum((gamma * lam) ** k * error for k, error in enumerate(errors[t:])) for t in range(len(errors))]
            assert advantages[row, live].tolist() == pytest.approx(sums, abs=1e-5)


def test_whitening_sees_unmasked_tokens_only():
    torch.testing.assert_close(whiten(tensor([[1, NAN, 5, 1e9]]), tensor([[1, 0, 1, 0]])), tensor([[-1.0, 0, 1, 0]]))
    assert whiten(tensor([[3.0, 4.0]]), tensor([[1, 0]])).tolist() == [[0, 0]]


def test_the_policy_loss_is_clipped_only_where_that_is_pessimistic():
    logprobs = tensor([[2, 2, 0.5, 0.5, NAN]]).log().requires_grad_()
    loss = policy_loss(logprobs, torch.zeros(1, 5), tensor([[1, -1, 1, -1, NAN]]), tensor([[1, 1, 1, 1, 0]]))
    loss.backward()
    assert loss.item() == pytest.approx((-1.2 + 2 - 0.5 + 0.8) / 4)
    torch.testing.assert_close(logprobs.grad, tensor([[0, 2, -0.5, 0, 0]]) / 4)


def test_the_value_loss_takes_the_worse_of_clipped_and_plain():
    values = tensor([[1, 1, NAN]], requires_grad=True)
    loss = value_loss(values, tensor([[0, 0, NAN]]), tensor([[1, -1, NAN]]), tensor([[1, 1, 0]]))
    loss.backward()
    assert loss.item() == pytest.approx((0.8**2 + 2**2) / 2 / 2)
    assert values.grad.tolist() == [[0, 1, 0]]


def test_a_batch_with_no_unmasked_token_has_no_loss():
    ones, mask = torch.ones(2, 3), torch.zeros(2, 3)
    assert policy_loss(ones, ones, ones, mask) == value_loss(ones, ones, -ones, mask) == 0
