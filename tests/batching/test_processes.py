"""Workers, real ranks, and Accelerate."""

import json
import os
import socket
import subprocess
import sys

import pytest
import torch

from rlhf_data import SettingsError
from tests.batching.rows import MODES, dataset, joined, plain, random_pairs, row_ids
from tests.helpers import ROOT


@pytest.mark.parametrize(("start", "layout"), [("fork", "padded"), ("fork", "packed"), ("spawn", "flat")])
def test_workers_give_the_same_batches(tmp_path, start, layout):
    data = dataset(tmp_path, [row._replace(columns={"text": str(row.line)}) for row in random_pairs(20)], "comparison")
    options = {"batch_size": 6, "shuffle": True, "layout": layout}
    batches = list(data.dataloader(num_workers=1, multiprocessing_context=start, **options))
    assert list(map(plain, batches)) == list(map(plain, data.dataloader(**options)))
    batches[0]["row_id"] += 1  # they arrive writable


@pytest.mark.parametrize("layout", ["padded", "flat"])
def test_batches_go_to_the_device(pairs, layout):
    batch = next(iter(pairs.dataloader(4, device="meta", layout=layout)))
    assert batch.device == batch["row_id"].device == torch.device("meta")


@pytest.mark.filterwarnings("ignore:'pin_memory' argument")
def test_pinning_changes_no_value(pairs):
    batches = list(pairs.dataloader(60, pin_memory=True))
    assert list(map(plain, batches)) == list(map(plain, pairs.dataloader(60)))
    assert batches[0]["row_id"].is_pinned() or not torch.cuda.is_available()


def test_accelerate_cannot_lose_a_place_unseen(pairs):
    from accelerate.data_loader import prepare_data_loader

    loader = pairs.dataloader(8, shuffle=True)
    next(iter(loader))
    state = loader.state_dict()
    next(iter(prepare_data_loader(loader)))
    with pytest.raises(SettingsError, match="does not know the place"):
        loader.state_dict()
    loader.load_state_dict(state)
    with pytest.raises(SettingsError, match="would be lost"):
        next(iter(prepare_data_loader(loader)))


@pytest.fixture(scope="module")
def ranks(pairs, tmp_path_factory):
    """What each of two gloo processes saw. See rank.py."""
    folder, loopback = tmp_path_factory.mktemp("ranks"), socket.if_nameindex()[0][1]
    assert loopback.startswith("lo")
    command = [sys.executable, "-m", "tests.batching.rank", pairs.path, folder]
    shared = {**os.environ, "WORLD_SIZE": "2", "GLOO_SOCKET_IFNAME": loopback, "MASTER_ADDR": "127.0.0.1"}
    processes = [subprocess.Popen(command, cwd=ROOT, env={**shared, "RANK": rank, "LOCAL_RANK": rank}) for rank in "01"]
    try:
        assert [process.wait(timeout=240) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in "01"]


@pytest.mark.parametrize("mode", MODES)
def test_two_gloo_ranks_share_the_rows_with_or_without_accelerate(pairs, ranks, mode):
    for rank, seen in enumerate(ranks):
        loader = pairs.dataloader(shuffle=True, rank=rank, world_size=2, **MODES[mode])
        assert seen[mode] == seen[f"prepared {mode}"] == [row_ids(loader), row_ids(loader)]
    assert sorted(joined(ranks[0][mode][0] + ranks[1][mode][0])) == list(range(103))


def test_a_loader_made_before_the_process_group_is_divided_too(ranks):
    assert [seen["early"] for seen in ranks] == [seen["plain"] for seen in ranks]


def test_a_loader_of_your_own_is_divided_once_by_accelerate(ranks):
    assert [joined(seen["own"][0])[:4] for seen in ranks] == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert set(joined(ranks[0]["own"][0] + ranks[1]["own"][0])) == set(range(103))


def test_evaluation_gathers_each_row_once(ranks):
    assert sorted(ranks[0]["gathered"]) == list(range(103))


def test_ddp_agrees_on_gradients_though_one_batch_is_empty(ranks):
    assert [seen["last batch"] for seen in ranks] == [1, 0]
    assert ranks[0]["gradient"] == ranks[1]["gradient"] > 0
