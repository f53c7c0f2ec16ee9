"""What DRY costs inside `generate`, and how many repeats it removes, on distilgpt2."""

import argparse
import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.common import table
from rlhf_data.synthetic import text_pairs
from rlhf_data.training import DRYLogitsProcessor

OPENINGS = [
    "The best way to learn a language is",
    "In a small town by the sea, there lived",
    "The committee met on Tuesday to discuss",
    "My favourite recipe starts with",
    "Scientists have long wondered why",
    "When the train finally arrived,",
    "The history of the bicycle",
    "I opened the door and",
]


class Timed:
    """Time a processor where it runs. Two whole runs differ by more through noise than through DRY."""

    def __init__(self, processor):
        self.processor, self.calls = processor, []

    def __call__(self, input_ids, scores):
        start = time.perf_counter()
        scores = self.processor(input_ids, scores)
        self.calls.append((start, time.perf_counter()))
        return scores


def cost(model, tokenizer, context, tokens):
    """Seconds per token in DRY and in the rest of `generate`. Reading the prompt is left out of both."""
    timed = Timed(DRYLogitsProcessor(tokenizer=tokenizer))
    lengths = {"min_new_tokens": tokens + 1, "max_new_tokens": tokens + 1}
    model.generate(context, attention_mask=torch.ones_like(context), logits_processor=[timed], **lengths)
    dry = sum(end - start for start, end in timed.calls[1:])
    return dry / tokens, (timed.calls[-1][1] - timed.calls[0][1] - dry) / tokens


def repeated_share(model, prompts, tokens, processors):
    """The share of generated 4-grams that occurred earlier in their response."""
    rows = model.generate(**prompts, min_new_tokens=tokens, max_new_tokens=tokens, logits_processor=processors)
    grams = rows[:, -tokens:].unfold(1, 4, 1).tolist()
    return sum(len(row) - len(set(map(tuple, row))) for row in grams) / sum(map(len, grams))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=128, help="new tokens per prompt")
    tokens = parser.parse_args().tokens
    tokenizer = AutoTokenizer.from_pretrained("distilgpt2", padding_side="left", pad_token="<|endoftext|>")
    model = AutoModelForCausalLM.from_pretrained("distilgpt2")
    model.generation_config.pad_token_id = tokenizer.pad_token_id

    text = tokenizer([row["prompt"] + row["chosen"] for row in text_pairs(400)])["input_ids"]
    contexts = {
        "text": torch.tensor([token for row in text for token in row][: 8 * 512]).view(8, 512),
        "one repeated token": torch.full((8, 512), tokenizer.encode(" the")[0]),
    }
    rows = []
    for name, context in contexts.items():
        dry, rest = cost(model, tokenizer, context, tokens // 2)
        rows.append([name, f"{rest * 1000:.1f} ms", f"{dry * 1000:.2f} ms", f"{dry / rest:.1%}", "under 3%"])
    table(["Context, 8 x 512 tokens", "A step of generate", "DRY", "Cost", "Target"], rows)

    prompts = tokenizer(OPENINGS, padding=True, return_tensors="pt")
    plain = repeated_share(model, prompts, tokens, [])
    rows = [["none", f"{plain:.1%}", "", ""]]
    # distilgpt2's favourite loop is a run of newlines, and the usual breakers exempt just that token.
    for multiplier, breakers in (0.8, None), (0.8, []), (3, []):
        name = f"multiplier {multiplier}, {'the usual' if breakers is None else 'no'} breakers"
        dry = DRYLogitsProcessor(multiplier, sequence_breakers=breakers, tokenizer=tokenizer)
        share = repeated_share(model, prompts, tokens, [dry])
        rows.append([name, f"{share:.1%}", f"{1 - share / plain:.1%}", "90%"])
    print()
    table([f"DRY, greedy, 8 x {tokens} tokens", "Repeated 4-grams", "Cut by", "Target"], rows)


if __name__ == "__main__":
    main()
