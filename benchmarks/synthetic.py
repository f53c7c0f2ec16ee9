"""Synthetic pairs a second at width 512, beside random ids that are made up front and kept in memory."""

import sys
import time
import tracemalloc
from itertools import islice

import numpy as np
import torch
from torch.utils.data import DataLoader, StackDataset

from benchmarks.common import table
from rlhf_data import DPOSyntheticDataProcessor

WIDTH, VOCAB_SIZE, PAIRS, TARGET = 512, 50_257, 50_000, 50_000
SIDES = ("chosen", "rejected")


def processor(rows, batch_size):
    return DPOSyntheticDataProcessor(
        num_examples=rows, vocab_size=VOCAB_SIZE, max_sequence_length=WIDTH, batch_size=batch_size, shuffle=True
    )


def generated(rows, batch_size):
    return processor(rows, batch_size).create_dataloader()


def kept_in_memory(rows, batch_size):
    """The usual design, and the Model Zoo's, with no shared prompt and no preference."""
    draw, columns = np.random.default_rng(0), {}
    for side in SIDES:
        mask = (np.arange(WIDTH) < draw.integers(WIDTH // 2, WIDTH + 1, (rows, 1))).astype(np.int32)
        ids = draw.integers(VOCAB_SIZE, size=(rows, WIDTH), dtype=np.int32) * mask
        columns |= {f"{side}_input_ids": ids, f"{side}_attention_mask": mask, f"{side}_labels": ids}
    return DataLoader(StackDataset(**columns), batch_size, shuffle=True, drop_last=True)


def rate(make, rows, batch_size):
    """The best of three runs, from making the loader to its 50,000th pair."""
    best = 0
    for _ in range(3):
        start = time.perf_counter()
        pairs = sum(len(batch["chosen_input_ids"]) for batch in islice(make(rows, batch_size), PAIRS // batch_size))
        best = max(best, pairs / (time.perf_counter() - start))
    return best


def peak_megabytes(make, rows, batch_size):
    tracemalloc.start()  # it sees numpy's arrays
    for _ in islice(make(rows, batch_size), 20):
        pass
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def check():
    """The batches that are timed have the peer's keys and shapes, equal rows made one by one, and follow the rule."""
    made = processor(10**9, 32)
    loader, peer = made.create_dataloader(), next(iter(kept_in_memory(32, 32)))
    for batch, row_ids in zip(islice(loader, 20), made.create_dataloader().batch_sampler, strict=False):
        rows = torch.utils.data.default_collate([made.create_dataloader().dataset[row_id] for row_id in row_ids])
        chosen, rejected = (made.true_reward(batch[f"{side}_input_ids"]) for side in SIDES)
        agree = all(batch[key].shape == peer[key].shape and torch.equal(batch[key], rows[key]) for key in peer)
        if not (agree and (chosen > rejected).all()):
            sys.exit("The batches are wrong.")


def main():
    torch.set_num_threads(1)
    check()
    lines, slowest = [], float("inf")
    for batch_size in (8, 32, 256):
        peer = rate(kept_in_memory, PAIRS, batch_size)
        runs = [("Kept in memory", kept_in_memory, PAIRS), *(("rlhf-data", generated, rows) for rows in (PAIRS, 10**9))]
        for name, make, rows in runs:
            speed = peer if make is kept_in_memory else rate(make, rows, batch_size)
            slowest = slowest if make is kept_in_memory else min(slowest, speed)
            memory = peak_megabytes(make, rows, batch_size)
            lines.append([name, f"{rows:,}", batch_size, f"{speed:,.0f}", f"{speed / peer:.1f}x", f"{memory:,.0f} MB"])
    table(["Loader", "Rows", "Batch", "Pairs a second", "Ratio", "Peak memory"], lines)
    print(f"\nThe target of {TARGET:,} pairs a second is {'met in every' if slowest >= TARGET else 'missed in a'} run.")


if __name__ == "__main__":
    main()
