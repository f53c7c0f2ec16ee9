"""How preparing grows with the source, what appending costs, and what other formats cost. About four minutes."""

import json
import shutil
import statistics
import tempfile
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.common import corpus, peak_memory, prepare_command, run, table

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def cold(source, tokenizer, cache):
    """The median seconds of three builds with a known tokenizer, and the last one's result."""
    times = []
    for _ in range(3):
        shutil.rmtree(cache / "entries", ignore_errors=True)
        seconds, out = run(*prepare_command(source, tokenizer, cache))
        times.append(seconds)
    return statistics.median(times), json.loads(out)


def entry_bytes(result):
    description = json.loads((Path(result["path"]) / "entry.json").read_text())
    return sum(file["size"] for file in description["files"].values())


def growth(folder):
    cache, rows, seconds = folder / "cache", [], {}
    for count in (100_000, 1_000_000):
        source = Path(shutil.copyfile(corpus("plain", count), folder / "growing.jsonl"))
        seconds[count], result = cold(source, "gpt2", cache)
        shutil.rmtree(cache / "entries")
        peak = peak_memory(*prepare_command(source, "gpt2", cache))
        ratio, per_token = seconds[count] / seconds[100_000], entry_bytes(result) / sum(result["tokens"].values())
        rows.append(
            [f"{count:,}", f"{seconds[count]:.2f} s", f"{ratio:.1f}x", f"{peak / 1e6:.0f} MB", f"{per_token:.2f}"]
        )
    table(["Plain pairs, gpt2", "Time", "Ratio", "Peak memory, all processes", "Bytes a token"], rows)

    with open(corpus("plain", 100_000), "rb") as extra, open(source, "ab") as file:
        file.writelines(line.replace(b'"prompt": "', b'"prompt": "New. ', 1) for line in islice(extra, 10_000))
    appended, out = run(*prepare_command(source, "gpt2", cache))
    assert json.loads(out)["rows_kept"] == 1_010_000
    print(
        f"\nAppending 1% to 1,000,000 rows: {appended:.2f} s, {appended / seconds[1_000_000]:.1%} of the cold time.\n"
    )


def as_sharegpt(row):
    def turn(message):
        return {"from": {"user": "human", "assistant": "gpt"}[message["role"]], "value": message["content"]}

    return {
        "conversations": list(map(turn, row["prompt"])),
        "chosen": turn(*row["chosen"]),
        "rejected": turn(*row["rejected"]),
    }


def formats(folder):
    lines = []
    for style, tokenizer in (("plain", "gpt2"), ("chat", SMOL)):
        sources = {"JSON Lines": corpus(style, 100_000), "Parquet": folder / f"{style}.parquet"}
        with open(sources["JSON Lines"]) as file:
            rows = list(map(json.loads, file))
        pq.write_table(pa.Table.from_pylist(rows), sources["Parquet"], row_group_size=10_000)
        if style == "chat":
            sources["ShareGPT"] = folder / "sharegpt.jsonl"
            sources["ShareGPT"].write_text(
                "".join(json.dumps(as_sharegpt(row), ensure_ascii=False) + "\n" for row in rows)
            )
        results = {name: cold(source, tokenizer, folder / "cache") for name, source in sources.items()}
        base, expected = results["JSON Lines"]
        for name, (seconds, result) in results.items():
            assert (result["tokens"], result["lengths"]) == (expected["tokens"], expected["lengths"])
            lines.append([f"{style}, {name}", f"{seconds:.2f} s", f"{seconds / base:.2f}x"])
    table(["100,000 pairs", "Time", "Ratio to JSON Lines"], lines)


if __name__ == "__main__":
    for part in (growth, formats):
        with tempfile.TemporaryDirectory() as scratch:
            part(Path(scratch))
