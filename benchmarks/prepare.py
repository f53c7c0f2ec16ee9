"""Preparing 100,000 pairs, beside TRL and a hand-tuned `datasets.map`: whole processes, cold entries.

    python -m benchmarks.prepare [WORK]... [--rows N] [--plot FILE]

The peers take minutes for each kind of work, and run once. Ours are medians of three runs: with a tokenizer that it
has seen, and for "first use" in an empty cache folder.
"""

import argparse
import json
import random
import re
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks.common import DATA, WORK, corpus, prepare_command, run, table
from rlhf_data.cache.store import Store

WORKS = {
    "plain": ("plain, gpt2", "plain", "gpt2"),
    "chat": ("chat, SmolLM2", "chat", "HuggingFaceTB/SmolLM2-135M-Instruct"),
    "phi3": ("chat, Phi-3", "chat", str(DATA / "phi-3-mini-tokenizer")),
    "chinese": ("Chinese chat, SmolLM2", "chinese", "HuggingFaceTB/SmolLM2-135M-Instruct"),
    "unigram": ("plain, t5-small (no fast engine)", "plain", "t5-small"),
}


def chinese_corpus(rows):
    """Chat pairs of clauses from a real file. Each clause is cut at random, so that few can be memoized."""
    path = WORK / f"chinese-{rows}.jsonl"
    if not path.exists():
        real = json.loads((DATA / "llamafactory_dpo_zh_demo.json").read_text())
        texts = [row[side]["value"] for row in real for side in ("chosen", "rejected")]
        clauses, rng = re.findall("[\u4e00-\u9fff]{4,}[，。]", "".join(texts)), random.Random(0)

        def turn(role, count):
            halves = zip(rng.choices(clauses, k=count), rng.choices(clauses, k=count), strict=True)
            text = "".join(a[: rng.randint(2, len(a) - 1)] + b[rng.randrange(len(b) - 2) :] for a, b in halves)
            return [{"role": role, "content": text}]

        WORK.mkdir(parents=True, exist_ok=True)
        made = (
            {"prompt": turn("user", 5), "chosen": turn("assistant", 8), "rejected": turn("assistant", 7)}
            for _ in range(rows)
        )
        path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in made))
    return path


def check_with_tokenizer(entry, path, name):
    """No peer is a reference for t5: TRL doubles its EOS, and a pickled Unigram model breaks ties otherwise."""
    from transformers import AutoTokenizer

    store, tokenizer, lines = Store.open(entry), AutoTokenizer.from_pretrained(name), path.read_bytes().splitlines()
    for number in range(0, len(store), 10):
        row, (prompt, *sides) = json.loads(lines[store.origin(number)[1] - 1]), store.parts(number)
        expected = tokenizer([row["prompt"] + row["chosen"], row["prompt"] + row["rejected"]], verbose=False).input_ids
        if [[*prompt, *side] for side in sides] != expected:
            sys.exit(f"Row {number} of {entry} differs from AutoTokenizer's.")


def check_ids(entry, files):
    """Every id of every row."""
    store = Store.open(entry)
    batches = (batch for file in files for batch in pa.ipc.open_stream(pa.memory_map(file)))
    theirs = (
        row
        for batch in batches
        for row in zip(*(batch[f"{part}_ids"] for part in ("prompt", "chosen", "rejected")), strict=True)
    )
    kept = (row for row in theirs if row[1] != row[2])
    for number, row in zip(range(len(store)), kept, strict=True):
        for ours, other in zip(store.parts(number), (part.values.to_numpy() for part in row), strict=True):
            if not np.array_equal(ours, other):
                sys.exit(f"Row {number} of {entry} differs from the peer's.")


def measure(style, tokenizer, rows):
    path = chinese_corpus(rows) if style == "chinese" else corpus(style, rows)
    with tempfile.TemporaryDirectory() as folder:
        command = prepare_command(path, tokenizer, f"{folder}/ours")
        times = {"first": [], "ours": []}
        for _ in range(3):
            for name, removed in ("first", "ours"), ("ours", "ours/entries"):
                shutil.rmtree(Path(folder, removed), ignore_errors=True)
                taken, out = run(*command)
                times[name].append(taken)
                result = json.loads(out)
                assert not result["cache_hit"]
        seconds = {name: statistics.median(taken) for name, taken in times.items()}
        for peer in ("trl", "map"):
            seconds[peer], out = run(
                sys.executable, "-m", "benchmarks.peers", peer, path, tokenizer, f"{folder}/{peer}"
            )
            if tokenizer != "t5-small":
                check_ids(result["path"], json.loads(out))
        if tokenizer == "t5-small":
            check_with_tokenizer(result["path"], path, tokenizer)
        print(tokenizer, style, seconds, f"{result['rows_kept']:,} kept", file=sys.stderr)
    return seconds


def plot(results, rows, path):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(8, 0.85 * len(results) + 1), layout="constrained")
    series = {
        "trl": ("TRL", "#8a8f98"),
        "map": ("hand-tuned datasets.map", "#c3c7cd"),
        "ours": ("rlhf-data", "#2563eb"),
    }
    for place, (peer, (label, colour)) in enumerate(series.items()):
        seconds = [result[peer] for result in results.values()]
        bars = axes.barh(np.arange(len(results)) + 0.27 * (place - 1), seconds, 0.24, label=label, color=colour)
        axes.bar_label(bars, fmt="%.1f s", padding=3, fontsize=9)
    axes.set_yticks(range(len(results)), list(results))
    axes.set_xlabel(f"Seconds to prepare {rows:,} pairs on two cores")
    axes.margins(x=0.1)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="*", metavar="|".join(WORKS), default=list(WORKS))
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--plot", type=Path)
    args = parser.parse_args()
    results = {WORKS[name][0]: measure(*WORKS[name][1:], args.rows) for name in args.works}
    table(
        ["Work", "rlhf-data", "TRL", "Ratio", "Tuned `map`", "Ratio", "First use", "Ratio to TRL"],
        [
            [label, f"{s['ours']:.2f} s"]
            + [cell for peer in ("trl", "map") for cell in (f"{s[peer]:.0f} s", f"{s[peer] / s['ours']:.1f}x")]
            + [f"{s['first']:.1f} s", f"{s['trl'] / s['first']:.1f}x"]
            for label, s in results.items()
        ],
    )
    if args.plot:
        plot(results, args.rows, args.plot)


if __name__ == "__main__":
    main()
