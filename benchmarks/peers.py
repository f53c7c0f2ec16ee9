"""Other ways to prepare a JSON Lines file of pairs, each run as a process of its own.

    python -m benchmarks.peers trl|map|torchrl FILE TOKENIZER CACHE_FOLDER

The first two print the Arrow files that hold their `prompt_ids`, `chosen_ids` and `rejected_ids`.
"""

import json
import os
import sys
from types import SimpleNamespace


def _inputs(path, name, cache):
    from datasets import load_dataset
    from transformers import AutoTokenizer

    return load_dataset("json", data_files=path, split="train", cache_dir=cache), AutoTokenizer.from_pretrained(name)


def trl(path, name, cache):
    """What `DPOTrainer` does before its first step, on both cores."""
    from trl import DPOConfig, DPOTrainer

    data, tokenizer = _inputs(path, name, cache)
    config = DPOConfig(max_length=None, dataset_num_proc=2, use_cpu=True, bf16=False, report_to="none")
    return DPOTrainer._prepare_dataset(SimpleNamespace(_tokenizer=tokenizer), data, tokenizer, config, "train")


def tuned_map(path, name, cache):
    """A batched `datasets.map` on both cores that skips offsets, masks and transformers' wrapping of each row."""
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    data, tokenizer = _inputs(path, name, cache)

    def tokenize(batch):
        def ids(texts):
            return [one.ids for one in tokenizer.backend_tokenizer.encode_batch_fast(texts, add_special_tokens=False)]

        prompts = batch["prompt"]
        joined = [[p + r for p, r in zip(prompts, batch[side], strict=True)] for side in ("chosen", "rejected")]
        if isinstance(prompts[0], str):
            alone, sides = ids(prompts), [ids([text + tokenizer.eos_token for text in texts]) for texts in joined]
        else:
            alone = ids(tokenizer.apply_chat_template(prompts, add_generation_prompt=True, tokenize=False))
            sides = [ids(tokenizer.apply_chat_template(chats, tokenize=False)) for chats in joined]
        out = {"prompt_ids": [], "chosen_ids": [], "rejected_ids": []}
        for prompt, chosen, rejected in zip(alone, *sides, strict=True):
            n = len(prompt)
            while not (prompt[:n] == chosen[:n] == rejected[:n]):
                n -= 1
            for column, value in zip(out.values(), (prompt[:n], chosen[n:], rejected[n:]), strict=True):
                column.append(value)
        return out

    return data.map(tokenize, batched=True, num_proc=2, remove_columns=data.column_names)


def torchrl(path, name, cache):
    """TorchRL's loader, on the prompts alone. Its key is the source's name, so a second run reads no source."""
    from torchrl.data.llm.dataset import TensorDictTokenizer, TokenizedDatasetLoader

    class Loader(TokenizedDatasetLoader):
        def _load_dataset(self):
            return _inputs(path, name, cache)[0].select_columns("prompt").rename_column("prompt", "text")

    Loader("train", 512, "corpus", TensorDictTokenizer, root_dir=cache, num_workers=2, tokenizer_model_name=name).load()


if __name__ == "__main__":
    prepared = {"trl": trl, "map": tuned_map, "torchrl": torchrl}[sys.argv[1]](*sys.argv[2:])
    print(json.dumps([file["filename"] for file in getattr(prepared, "cache_files", [])]))
