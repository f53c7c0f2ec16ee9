"""Tiny models that fit the tiny tokenizer: 469 ids, EOS 256, pad 257."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM

EOS, PAD = 256, 257


def causal_model(family="llama", seed=0, **changes):
    """GPT-2 has learnt positions and dropout; Llama has rotary positions."""
    settings = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "max_position_embeddings": 256}
    settings |= {"vocab_size": 469, "bos_token_id": None, "eos_token_id": EOS, "pad_token_id": PAD}
    if family != "gpt2":
        settings |= {"intermediate_size": 64, "num_key_value_heads": 2}
    torch.manual_seed(seed)
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **settings | changes)).eval()


def plain_logprob(model, ids, labels):
    """One unpadded sequence's summed log-probability, from transformers' own mean loss."""
    with torch.no_grad():
        return -model(ids[None], labels=labels[None]).loss.item() * int((labels[1:] != -100).sum())
