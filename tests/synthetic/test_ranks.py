import json
import os
import random
import subprocess
import sys

import pytest

from rlhf_data import DPOSyntheticDataProcessor

PARAMS = {"num_examples": 37, "vocab_size": 1000, "max_sequence_length": 16, "batch_size": 4, "shuffle": True}
RANK = """
import json, sys
import torch.distributed as dist
from rlhf_data import DPOSyntheticDataProcessor

meeting, rank, params = sys.argv[1:]
dist.init_process_group("gloo", init_method=meeting, rank=int(rank), world_size=2)
served = []
for batch in DPOSyntheticDataProcessor(json.loads(params)).create_dataloader():
    dist.barrier()
    served += batch["chosen_input_ids"].tolist()
whole = DPOSyntheticDataProcessor(json.loads(params), world_size=1).create_dataloader()
print(json.dumps([served, len(whole)]))
dist.destroy_process_group()
"""


def test_two_real_ranks(tmp_path):
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    commands = [[sys.executable, "-c", RANK, (tmp_path / "meet").as_uri(), rank, json.dumps(PARAMS)] for rank in "01"]
    ranks = [subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) for command in commands]
    try:
        (first, whole), (second, _) = (json.loads(rank.communicate(timeout=120)[0].splitlines()[-1]) for rank in ranks)
    finally:
        for rank in ranks:
            rank.kill()
    batches = DPOSyntheticDataProcessor(PARAMS).create_dataloader()
    alone = [row for batch in batches for row in batch["chosen_input_ids"].tolist()]
    assert (first, second, whole) == (alone[0:32:2], alone[1:32:2], 9)


@pytest.mark.parametrize("drop_last", [True, False])
def test_ranks_get_their_own_rows_and_as_many_batches(drop_last):
    draw = random.Random(0)
    for _ in range(100):
        world_size, batch_size = draw.randint(1, 5), draw.randint(1, 4)
        step = world_size * batch_size
        count = draw.randint(step if drop_last else 1, 4 * step)
        settings = {"num_examples": count, "batch_size": batch_size, "drop_last": drop_last, "world_size": world_size}
        loaders = [DPOSyntheticDataProcessor(PARAMS, rank=r, **settings).create_dataloader() for r in range(world_size)]
        batches = [list(loader.batch_sampler) for loader in loaders]
        served = [row for rank in batches for batch in rank for row in batch]
        assert {*map(len, batches), *map(len, loaders)} == {count // step if drop_last else -(-count // step)}
        if drop_last:
            assert len(served) == len(set(served)) == count // step * step
        else:
            fillers = max(0, world_size - (count % step or step))  # the ranks that the last step has no row for
            assert set(served) == set(range(count)) and len(served) == count + fillers
