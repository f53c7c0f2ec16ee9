import json
from collections import Counter

import pyarrow.parquet as pq
import pytest

from rlhf_data import SettingsError
from rlhf_data.synthetic import text_pairs, true_reward
from tests.helpers import A, U, cli

PLANTED = ("--rows", 200, "--repeats", 7, "--contradictions", 5, "--broken", 3)


@pytest.mark.parametrize(
    ("response", "reward"),
    [
        ("", 0),
        ("Good, GREAT and poor.", 1),
        ("goodness, unclean", 0),
        ("\ufffdcold\x00cold", -2),
        (A("lovely"), 1),
        ([A("stale"), U("good good"), A("grim")], -2),
    ],
)
def test_true_reward(response, reward):
    assert true_reward(response) == reward


def share(rows, measure):
    """The accuracy of "more wins", with a tie as half."""
    gaps = [measure(row["chosen"]) - measure(row["rejected"]) for row in rows]
    return sum((gap > 0) + (gap == 0) / 2 for gap in gaps) / len(gaps)


@pytest.mark.parametrize("style", ["plain", "chat"])
def test_the_reward_decides_and_length_does_not(style):
    rows = list(text_pairs(4000, seed=1, style=style))
    assert share(rows, true_reward) == 1
    assert share(rows, lambda side: len(str(side))) == pytest.approx(0.5, abs=0.03)
    assert len({str(row["prompt"]) for row in rows}) == 4000


def test_noise_only_swaps_sides():
    clean, noisy = list(text_pairs(4000)), list(text_pairs(4000, label_noise=0.2))
    assert share(noisy, true_reward) == pytest.approx(0.8, abs=0.03)
    assert [set(row.values()) for row in clean] == [set(row.values()) for row in noisy]


def test_a_row_depends_on_seed_and_place_alone():
    assert list(text_pairs(5, 3)) == list(text_pairs(50, 3))[:5] != list(text_pairs(5, 4))


@pytest.mark.parametrize("bad", [{"rows": 0}, {"seed": -1}, {"style": "json"}, {"label_noise": 10}])
def test_bad_arguments_are_refused_at_the_call(bad):
    with pytest.raises(SettingsError, match=next(iter(bad))):
        text_pairs(**{"rows": 5, **bad})


def read(path):
    """The file's rows, with None for a line that is not JSON."""
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()
    return [json.loads(line) if line.endswith("}") else None for line in path.read_text("utf-8").splitlines()]


@pytest.mark.parametrize("name", ["pairs.jsonl", "pairs.parquet"])
@pytest.mark.parametrize("style", ["plain", "chat"])
class TestSynth:
    def test_it_writes_the_pairs(self, tmp_path, monkeypatch, name, style):
        monkeypatch.setattr("rlhf_data.synthetic.file._ROWS_PER_GROUP", 7)
        assert cli("synth", "--rows", 30, "--seed", 2, "--style", style, "--out", tmp_path / "new" / name).code == 0
        assert read(tmp_path / "new" / name) == list(text_pairs(30, 2, style=style))

    def test_planted_rows_are_as_many_as_stated_and_where_stated(self, tmp_path, name, style):
        lines = cli("synth", *PLANTED, "--style", style, "--out", tmp_path / name, "--json").json()["lines"]
        rows = read(tmp_path / name)
        assert len(rows) == 200
        whole = {n: tuple(map(str, row.values())) for n, row in enumerate(rows, 1) if row and row["rejected"]}
        assert [n for n in range(1, 201) if n not in whole] == lines["broken"]
        assert [n for n, row in whole.items() if row in (whole.get(m) for m in range(n))] == lines["repeats"]
        both_ways = Counter(prompt for prompt, *_ in set(whole.values())) - Counter({row[0] for row in whole.values()})
        assert both_ways == Counter(whole[n][0] for n in lines["contradictions"])
        assert all((p, r, c) in whole.values() for p, c, r in map(whole.get, lines["contradictions"]))
        assert [len(found) for found in lines.values()] == [7, 5, 3]

    def test_prepare_finds_the_planted_rows(self, tmp_path, tiny_tokenizer, name, style):
        cli("synth", *PLANTED, "--style", style, "--out", tmp_path / name)
        report = cli("prepare", tmp_path / name, "--tokenizer", tiny_tokenizer, "--dedup", "--json").json()
        broken = {"malformed": 2, "missing_field": 1} if name.endswith("jsonl") else {"missing_field": 3}
        assert (report["rows_kept"], report["dropped"]) == (190, {"duplicate": 7, **broken})


def test_another_file_is_replaced_only_by_force(tmp_path):
    out = tmp_path / "pairs.jsonl"
    out.write_text("mine")
    refused = cli("synth", "--out", out)
    assert refused.code == 1 and "--force" in refused.err
    assert out.read_text() == "mine" and list(tmp_path.iterdir()) == [out]
    assert cli("synth", "--out", out, "--force").code == 0
    assert cli("synth", "--out", out).code == 0  # the same bytes again
    assert len(read(out)) == 1000


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--out", "pairs.csv"], ".jsonl or .parquet"),
        (["--out", "file/pairs.jsonl"], "Cannot write"),
        (["--rows", 0], "--rows must be"),
        (["--broken", -1], "--broken must be"),
        (["--label-noise", "nan"], "from 0 to 1"),
        (["--rows", 9, "--contradictions", 5], "at least 10"),
        (["--rows", 3, "--repeats", 3], "at least 4"),
    ],
)
def test_mistakes(tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    result = cli("synth", "--out", "pairs.jsonl", *flags)
    assert result.code == 1 and message in result.err
    assert [path.name for path in tmp_path.iterdir()] == ["file"]
