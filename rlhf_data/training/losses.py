"""The losses of DPO, reward models and PPO, as pure functions of tensors.

A `mask` is `[rows, positions]` and true where a token counts. What lies elsewhere, even NaN, reaches no
result and no gradient.
"""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid


def reward_loss(chosen: Tensor, rejected: Tensor, margin: Tensor | None = None) -> Tensor:
    """The mean Bradley-Terry loss of scores `[pairs]`. With `margin`, chosen has to win by that much."""
    lead = chosen - rejected
    return -logsigmoid(lead if margin is None else lead - margin).mean()


def dpo_loss(
    chosen: Tensor, rejected: Tensor, reference_chosen: Tensor, reference_rejected: Tensor, beta: float = 0.1
) -> Tensor:
    """The mean DPO loss of summed response log-probabilities `[pairs]`, the policy's and the reference's."""
    return reward_loss(beta * (chosen - reference_chosen), beta * (rejected - reference_rejected))


def accuracy(chosen: Tensor, rejected: Tensor) -> Tensor:
    """The share of pairs in which chosen scores higher. A tie counts half, as a coin would."""
    return ((chosen - rejected).sign().mean() + 1) / 2


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """The mean over unmasked tokens, or 0 if there is none."""
    return _masked(values, mask).sum() / mask.count_nonzero().clamp(min=1)


def whiten(values: Tensor, mask: Tensor) -> Tensor:
    """Shift and scale to mean 0 and variance 1 over the unmasked tokens. The others become 0."""
    centred = _masked(values - masked_mean(values, mask), mask)
    return centred * torch.rsqrt(masked_mean(centred.square(), mask) + 1e-8)


def token_rewards(
    scores: Tensor, logprobs: Tensor, reference_logprobs: Tensor, mask: Tensor, kl_coefficient: float = 0.05
) -> Tensor:
    """Each token's KL penalty `[rows, positions]`, with `scores` `[rows]` added at the last unmasked token."""
    mask = mask.bool()
    last = mask & (mask.cumsum(dim=1) == mask.sum(dim=1, keepdim=True))
    return _masked(-kl_coefficient * (logprobs - reference_logprobs), mask) + _masked(scores[:, None], last)


def gae(rewards: Tensor, values: Tensor, mask: Tensor, gamma: float = 1.0, lam: float = 0.95) -> tuple[Tensor, Tensor]:
    """Return advantages and returns, both `[rows, positions]` and 0 where masked.

    A masked token takes no time: the next state of the token before it is the next unmasked one, undiscounted.
    """
    mask = mask.bool()
    advantages = torch.zeros_like(values)
    next_value = next_advantage = values.new_zeros(len(values))
    for position in reversed(mask.any(dim=0).nonzero()[:, 0].tolist()):
        live, value = mask[:, position], values[:, position]
        advantage = rewards[:, position] + gamma * next_value - value + gamma * lam * next_advantage
        advantages[:, position] = advantage
        next_value, next_advantage = value.where(live, next_value), advantage.where(live, next_advantage)
    return _masked(advantages, mask), _masked(advantages + values, mask)


def policy_loss(logprobs: Tensor, old_logprobs: Tensor, advantages: Tensor, mask: Tensor, clip: float = 0.2) -> Tensor:
    """PPO's clipped surrogate, averaged over unmasked tokens. Every argument is `[rows, positions]`."""
    ratio, advantages = _masked(logprobs - old_logprobs, mask).exp(), _masked(advantages, mask)
    return masked_mean(torch.maximum(-advantages * ratio, -advantages * ratio.clamp(1 - clip, 1 + clip)), mask)


def value_loss(values: Tensor, old_values: Tensor, returns: Tensor, mask: Tensor, clip: float = 0.2) -> Tensor:
    """Half the larger squared error of `values` and of `values` kept within `clip` of `old_values`, averaged."""
    values, old_values, returns = (_masked(tensor, mask) for tensor in (values, old_values, returns))
    clipped = values.clamp(old_values - clip, old_values + clip)
    return masked_mean(torch.maximum((values - returns).square(), (clipped - returns).square()), mask) / 2


def _masked(values: Tensor, mask: Tensor) -> Tensor:
    # Not a product with the mask, since 0 * inf is NaN.
    return torch.where(mask.bool(), values, 0)
