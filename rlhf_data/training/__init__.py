"""Pure losses, DRY sampling, and three short loops that show that the batches train."""

from rlhf_data.training.dry import DRYLogitsProcessor
from rlhf_data.training.losses import dpo_loss, gae, policy_loss, reward_loss, token_rewards, value_loss, whiten
from rlhf_data.training.rollouts import join_rollouts, stop_mask

__all__ = [
    "DRYLogitsProcessor",
    "dpo_loss",
    "gae",
    "join_rollouts",
    "policy_loss",
    "reward_loss",
    "stop_mask",
    "token_rewards",
    "value_loss",
    "whiten",
]
