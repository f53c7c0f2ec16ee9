import os
import shutil
import time

import pytest

from rlhf_data import TokenizedDatasetLoader
from tests.helpers import cli, numbered_pairs


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RLHF_DATA_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def make(cache, tiny_tokenizer):
    def make(rows, days_ago=0):
        loader = TokenizedDatasetLoader(numbered_pairs(rows), tokenizer=tiny_tokenizer)
        loader.path = loader.entry()[0].path
        os.utime(loader.path, (then := time.time() - days_ago * 86_400, then))
        return loader

    return make


def rows_listed():
    return [entry["rows"] for entry in cli("cache", "list", "--json").json()["entries"]]


def test_list(make):
    assert rows_listed() == []
    old, _ = make(3, days_ago=2), make(5)
    assert rows_listed() == [5, 3]
    assert old.path.name[:12] in cli("cache", "list").out
    old.entry()
    assert rows_listed() == [3, 5]


def test_verify_finds_a_flipped_bit_in_any_file(make):
    path = make(3).path
    assert cli("cache", "verify", "--json").json()["ok"]
    for file in [file for file in path.rglob("*") if file.is_file() and file.stat().st_size]:
        data = file.read_bytes()
        file.write_bytes(data[:30] + bytes([data[30] ^ 4]) + data[31:])
        result = cli("cache", "verify", path.name[:6])
        assert result.code == 1 and file.name in result.out
        file.write_bytes(data)
    assert cli("cache", "verify").code == 0 and make(3).entry()[1]


def test_remove_takes_derived_entries_along(make):
    gone, _ = make(3), make(5)
    gone.load()
    assert len(cli("cache", "remove", gone.path.name[:8], "--json").json()["removed"]) == 2
    assert rows_listed() == [5]


def test_nothing_else_is_ever_deleted(make, cache, tmp_path):
    path = make(3).path
    copy = shutil.copytree(path, tmp_path / path.name)
    strangers = [cache / "notes.txt", cache / "entries" / "notes.txt", cache / "drafts" / "notes.txt"]
    for file in strangers:
        file.write_text("mine")
    (cache / "entries" / ("f" * 32)).symlink_to(copy)
    for target in (copy, tmp_path, cache, cache / "entries", path / "shards", path / "..", ""):
        assert cli("cache", "remove", target).code == 1
    assert cli("cache", "prune", "--max-size", "0").code == 0
    assert not path.exists() and all(file.exists() for file in [*strangers, copy / "entry.json"])


def test_prune_by_age(make):
    make(3, days_ago=40), make(4, days_ago=20), make(5)
    assert len(cli("cache", "prune", "--older-than", "30d", "--dry-run", "--json").json()["removed"]) == 1
    assert rows_listed() == [5, 4, 3]
    cli("cache", "prune", "--older-than", "2w")
    assert rows_listed() == [5]


def test_prune_by_size_takes_the_least_recently_used(make):
    make(3, days_ago=1), make(4, days_ago=2), make(5)
    size = cli("cache", "list", "--json").json()["size"]
    freed = cli("cache", "prune", "--max-size", size - 1, "--json").json()["freed"]
    assert rows_listed() == [5, 3] and cli("cache", "list", "--json").json()["size"] == size - freed


def test_prune_clears_unfinished_builds(make, cache):
    make(3)
    (draft := cache / "drafts" / ("a" * 32)).mkdir()
    os.utime(draft, (0, 0))
    cli("cache", "prune", "--older-than", "1d")
    assert not draft.exists() and rows_listed() == [3]


def test_prune_spares_a_running_reader(make):
    data = make(3).prepare()
    assert len(cli("cache", "prune", "--max-size", "0", "--json").json()["in_use"]) == 1
    assert rows_listed() == [3]
    cli("cache", "remove", data.path)
    assert rows_listed() == [] and data[2]["chosen_input_ids"][:4].tolist() == list(b"2:+2")


@pytest.mark.parametrize("flags", [[], ["--older-than", "soon"], ["--older-than", "3m"], ["--max-size", "-1GB"]])
def test_prune_needs_a_clear_rule(make, flags):
    make(3, days_ago=400)
    assert cli("cache", "prune", *flags).code == 1 and rows_listed() == [3]
