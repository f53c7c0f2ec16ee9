"""Each response's log-probability under a transformers causal model."""

from typing import Any

import torch

from rlhf_data.batching.gather import IGNORE


def response_logprobs(model: Any, batch: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """The summed log-probabilities of the chosen and of the rejected responses, each float32 `[pairs]`."""
    ids, mask, labels = (
        torch.cat([batch[f"chosen_{key}"], batch[f"rejected_{key}"]])
        for key in ("input_ids", "attention_mask", "labels")
    )
    rows, columns = (labels[:, 1:] != IGNORE).nonzero(as_tuple=True)
    with model.get_output_embeddings().register_forward_pre_hook(lambda _, args: args[0][rows, columns][None]):
        logits = model(input_ids=ids, attention_mask=mask, use_cache=False).logits[0]
    scores = -torch.nn.functional.cross_entropy(logits.float(), labels[rows, columns + 1], reduction="none")
    chosen, rejected = scores.new_zeros(len(ids)).index_add(0, rows, scores).chunk(2)
    return chosen, rejected
