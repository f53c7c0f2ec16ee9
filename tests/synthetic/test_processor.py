import pickle
import random
import tracemalloc
from itertools import islice

import numpy as np
import pytest
import torch
from torch.utils.data import BatchSampler, DataLoader, SequentialSampler

from rlhf_data import CacheError, DPOSyntheticDataProcessor, SettingsError, TokenizedDataset

SIDES = ("chosen", "rejected")
KEYS = [f"{side}_{key}" for side in SIDES for key in ("input_ids", "attention_mask", "labels")]
BASE = {"num_examples": 40, "vocab_size": 100, "max_sequence_length": 32, "batch_size": 8}


def processor(**changes):
    return DPOSyntheticDataProcessor(BASE, **changes)


def join(loader):
    batches = list(loader)
    return {key: torch.cat([batch[key] for batch in batches]) for key in KEYS}


def everything(**changes):
    return join(processor(**changes).create_dataloader())


def rows(loader):
    """Each row's ids, in the order served."""
    return [tuple(row) for batch in loader for row in batch["chosen_input_ids"].tolist()]


def same(first, second):
    return all(torch.equal(first[key], second[key]) for key in KEYS)


def test_a_model_zoo_dict_with_every_key():
    params = {
        **BASE,
        "data_processor": "DPOSyntheticDataProcessor",
        "shuffle": False,
        "pin_memory": False,
        "drop_last": True,
        "timeout": 30,
        "num_workers": 0,
        **dict.fromkeys(("shuffle_seed", "input_pad_id", "label_pad_id", "sampler", "batch_sampler")),
    }
    given = dict(params)
    made = DPOSyntheticDataProcessor(params)
    loader = made.create_dataloader()
    assert params == given and isinstance(loader, DataLoader)
    assert (made.batch_size, loader.batch_size, len(loader), len(loader.dataset)) == (8, 8, 5, 40)
    for batch in loader:
        assert {key: (value.shape, value.dtype) for key, value in batch.items()} == dict.fromkeys(
            KEYS, ((8, 32), torch.int64)
        )
    assert same(join(loader), join(DPOSyntheticDataProcessor(**BASE).create_dataloader()))
    assert same(join(loader), join(pickle.loads(pickle.dumps(made)).create_dataloader()))
    with pytest.raises(AttributeError, match="cannot be changed"):
        made.batch_size = 4


@pytest.mark.parametrize("case", range(40))
def test_every_row_is_well_formed(case):
    draw = random.Random(case)
    width = draw.choice([2, 3, 4, 7, 16, 33, 300])
    vocab_size = draw.choice([5, 6, 9, 64, 257, 50_257, 2**30])
    pad, no_loss = draw.choice([0, 1, 4, vocab_size - 1, vocab_size, -1]), draw.choice([-100, -1, 0, 3, 2**31 - 1])
    made = processor(
        num_examples=200,
        batch_size=50,
        max_sequence_length=width,
        vocab_size=vocab_size,
        input_pad_id=pad,
        label_pad_id=no_loss,
        seed=case,
    )
    data = join(made.create_dataloader())
    columns = torch.arange(width)
    prompt = columns < (data["chosen_labels"] != no_loss).int().argmax(1, keepdim=True)
    assert prompt[:, 0].all()
    assert torch.equal(data["chosen_input_ids"][prompt], data["rejected_input_ids"][prompt])
    for side in SIDES:
        ids, mask, labels = (data[f"{side}_{key}"] for key in ("input_ids", "attention_mask", "labels"))
        lengths, real = mask.sum(1, keepdim=True), mask == 1
        assert torch.equal(mask, (columns < lengths).long()) and (2 * lengths >= width).all()
        assert torch.equal(ids != pad, real) and ids[real].min() >= 0 and ids[real].max() < vocab_size
        assert torch.equal(labels != no_loss, real & ~prompt) and (real & ~prompt).any(1).all()
        assert torch.equal(labels[real & ~prompt], ids[real & ~prompt])
    assert (made.true_reward(data["chosen_input_ids"]) > 0).all()
    assert (made.true_reward(data["rejected_input_ids"]) < 0).all()


def test_every_length_and_id_occurs():
    data = everything(num_examples=1000)
    for side in SIDES:
        assert data[f"{side}_attention_mask"].sum(1).unique().tolist() == list(range(16, 33))
        assert data[f"{side}_input_ids"].unique().tolist() == list(range(100))


def test_true_reward_by_hand():
    # With 0 as padding, 16 of 100 ids are good (1, 3, ... 31) and 16 are bad (2, 4, ... 32).
    rewards = processor().true_reward([[1, 31, 2, 0], [32, 33, 99, -100]])
    assert rewards.tolist() == [1.0, -1.0]
    assert processor(seed=5).true_reward(np.array([1, 3])) == 2


def test_a_row_depends_on_seed_and_place_alone():
    data = everything()
    assert same(data, everything(batch_size=5))
    assert same(data, everything(num_workers=2))
    assert same(data, {key: value[:40] for key, value in everything(num_examples=2000).items()})
    assert not set(rows([data])) & set(rows([everything(seed=1)]))
    dataset = processor().create_dataloader().dataset
    assert same(dataset[-1], {key: value[39] for key, value in data.items()})
    assert same(data, join(DataLoader(dataset, batch_size=7)))
    with pytest.raises(IndexError):
        dataset[40]


def test_a_billion_rows_cost_no_memory():
    tracemalloc.start()
    loader = processor(num_examples=10**9, shuffle=True).create_dataloader()
    first = rows(islice(loader, 10))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(loader), len(set(first))) == (125_000_000, 80) and peak < 20e6
    loader.sampler.set_epoch(0)
    row_ids = list(islice(loader.sampler, 80))
    assert max(row_ids) > 9e8
    assert [tuple(loader.dataset[row_id]["chosen_input_ids"].tolist()) for row_id in row_ids] == first


@pytest.mark.parametrize("count", [8, 9, 63, 64, 65, 9000])
def test_shuffling(count):
    def loader(**changes):
        return processor(num_examples=count, batch_size=7, drop_last=False, **changes).create_dataloader()

    shuffled = loader(shuffle=True, shuffle_seed=3)
    first, second, plain = rows(shuffled), rows(shuffled), rows(loader())
    assert sorted(first) == sorted(second) == sorted(plain) and len(set(plain)) == count
    assert plain != first != second != rows(loader(shuffle=True, shuffle_seed=4)) != first
    shuffled.sampler.set_epoch(1)
    assert rows(shuffled) == second


def test_workers_give_the_same_epochs():
    alone, helped = (processor(shuffle=True, num_workers=n, timeout=60).create_dataloader() for n in (0, 2))
    assert [rows(alone), rows(alone)] == [rows(helped), rows(helped)]


def test_global_random_state_is_left_alone():
    def state():
        return pickle.dumps([random.getstate(), np.random.get_state(), torch.get_rng_state().tolist()])

    before = state()
    everything(shuffle=True, label_noise=0.1)
    assert state() == before


def test_drop_last():
    assert [len(rows([batch])) for batch in processor(num_examples=20).create_dataloader()] == [8, 8]
    assert [len(rows([b])) for b in processor(num_examples=20, drop_last=False).create_dataloader()] == [8, 8, 4]
    assert len(rows(processor(num_examples=3, drop_last=False).create_dataloader())) == 3


def test_samplers_choose_the_rows():
    every = rows(processor().create_dataloader())
    sampled = processor(sampler=torch.tensor([5, 5, 39, 0, 1]), batch_size=2).create_dataloader()
    assert rows(sampled) == [every[i] for i in (5, 5, 39, 0)]
    assert rows(processor(batch_sampler=[[3], [9, 2]]).create_dataloader()) == [every[i] for i in (3, 9, 2)]
    in_threes = BatchSampler(SequentialSampler(range(40)), 3, drop_last=False)
    assert rows(processor(batch_sampler=in_threes, batch_size=None).create_dataloader()) == every
    with pytest.raises(IndexError, match="no row 40"):
        rows(processor(batch_sampler=[[40]]).create_dataloader())


def test_editing_one_key_touches_nothing_else():
    loader = processor().create_dataloader()
    batch = next(iter(loader))
    loss = torch.nn.Embedding(100, 2)(batch["chosen_input_ids"]).sum()
    batch["chosen_labels"].zero_()
    loss.backward()
    assert [key for key in KEYS if not torch.equal(batch[key], next(iter(loader))[key])] == ["chosen_labels"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"batch_size": 0}, "batch_size must be a whole number of at least 1"),
        ({"batch_size": -2}, "batch_size must be"),
        ({"batch_size": "8"}, "batch_size must be"),
        ({"batch_size": None, "vocab_size": None}, "needs vocab_size and batch_size"),
        ({"num_examples": 7}, r"num_examples \(7\) is less than batch_size \(8\) and drop_last"),
        ({"shuffle": True, "sampler": [0]}, "shuffle=True cannot go with a sampler"),
        ({"shuffle": True, "batch_sampler": []}, "shuffle=True cannot go with a batch_sampler"),
        ({"sampler": [0], "batch_sampler": [[0]]}, "Give one of them"),
        ({"sampler": "random"}, "torch Sampler"),
        ({"sampler": [0], "rank": 0}, "cannot go with a sampler"),
        ({"max_seq_length": 8}, "no key 'max_seq_length'. Did you mean 'max_sequence_length'"),
        ({"shufle": None}, "Did you mean 'shuffle'"),
        ({"xyz": 1}, "The keys are num_examples, "),
        ({"shuffle": "false"}, "True or False"),
        ({"vocab_size": 3}, "at least 4"),
        ({"vocab_size": 2**31}, "at most"),
        ({"max_sequence_length": 1}, "at least 2"),
        ({"label_noise": 20}, "from 0 to 1"),
        ({"timeout": -1}, "timeout"),
        ({"world_size": 2}, "needs a rank"),
        ({"rank": 2, "world_size": 2}, "below world_size"),
        ({"rank": 0, "world_size": 6}, "each of 6 ranks less than batch_size"),
    ],
)
def test_mistakes(changes, message):
    with pytest.raises(SettingsError, match=message):
        processor(**changes).create_dataloader()


class TestPrepare:
    OPTIONS = (("input_pad_id", 7), ("label_noise", 0.2), ("num_examples", 1200))

    @pytest.fixture
    def made(self):
        return processor(**dict(self.OPTIONS))

    def test_pairs_are_those_of_the_dataloader(self, made):
        expected, data = join(made.create_dataloader()), made.prepare()
        assert isinstance(data, TokenizedDataset) and data.report.rows_kept == 1200
        assert same(data[:], expected) and same(data.load(), expected)
        comparison = made.prepare("comparison")
        assert comparison.path == data.path
        assert torch.equal(comparison[:]["rejected", "input_ids"], expected["rejected_input_ids"])

    def test_the_other_kinds(self, made):
        expected = join(made.create_dataloader())
        assert torch.equal(made.prepare("sft")[:]["labels"], expected["chosen_labels"])
        unpaired = made.prepare("unpaired")[:]
        assert torch.equal(unpaired["labels"][unpaired["desirable"]], expected["chosen_labels"])
        assert torch.equal(unpaired["labels"][~unpaired["desirable"]], expected["rejected_labels"])
        prompts = made.prepare("prompt")[:]
        in_prompt = (expected["chosen_labels"] == -100) & (expected["chosen_attention_mask"] == 1)
        assert torch.equal(
            prompts["input_ids"][prompts["attention_mask"] == 1], expected["chosen_input_ids"][in_prompt]
        )

    @pytest.mark.parametrize("layout", ["packed", "flat"])
    def test_layouts_hold_the_same_responses(self, layout):
        def counts(*labels):
            return torch.cat([one[one != -100] for one in labels]).bincount().tolist()

        batches, expected = processor().prepare().dataloader(8, layout=layout), everything()
        assert counts(*(batch["labels"] for batch in batches)) == counts(*(expected[f"{s}_labels"] for s in SIDES))

    def test_the_key_is_what_shapes_the_rows(self, tmp_path):
        def path(**changes):
            return processor(**changes).prepare(cache_dir=tmp_path).path

        assert path() == path(batch_size=4, shuffle=True, label_noise=0) and path().is_relative_to(tmp_path)
        changes = {"seed": 1, "num_examples": 41, "vocab_size": 99, "max_sequence_length": 8, "input_pad_id": 100}
        changes |= {"label_pad_id": 5, "label_noise": 0.5, "length_bias": 0.5}
        assert len({path(), path(input_pad_id=101), *(path(**{k: v}) for k, v in changes.items())}) == 10

    def test_more_than_the_disk_holds_is_refused_at_once(self):
        with pytest.raises(CacheError, match="create_dataloader"):
            processor(num_examples=10**17).prepare()
