import pytest
import torch
from torch import tensor

from rlhf_data import SettingsError
from rlhf_data.training import join_rollouts, stop_mask
from rlhf_data.training.rollouts import Response, read_responses


@pytest.mark.parametrize("query", [[0, 0, 11, 12], [11, 12, 0, 0], [0, 11, 12, 0]])
def test_the_worked_mask_under_any_padding_of_the_query(query):
    joined = join_rollouts(tensor([query]), tensor([query]) != 0, [[21, 22, 23]], [[1, 0, 1]])
    assert joined["input_ids"].tolist() == [[0, 0, 11, 12, 21, 22, 23]]
    assert joined["attention_mask"].tolist() == [[0, 0, 1, 1, 1, 1, 1]]
    assert joined["position_ids"][0, 2:].tolist() == [0, 1, 2, 3, 4]
    assert joined["loss_mask"].tolist() == [[0, 0, 0, 1, 0, 1]]


def test_right_padding_appends_zeros():
    queries = tensor([[0, 0, 11, 12], [13, 14, 15, 16], [0, 0, 0, 17]])
    joined = join_rollouts(queries, queries != 0, [[21, 22, 23], [24, 0, 26, 27, 28], []], [[1, 0, 1], [1] * 5, []])
    assert joined["loss_mask"].tolist() == [[0, 0, 0, 1, 0, 1, 0, 0], [0, 0, 0, 1, 1, 1, 1, 1], [0] * 8]
    assert joined["attention_mask"].sum(dim=1).tolist() == [5, 9, 1]  # a real token may have the pad's id


def test_a_response_ends_at_its_first_stop_token():
    responses = tensor([[5, 3, 7, 2], [5, 6, 2, 2], [2, 5, 6, 3], [5, 6, 7, 8]])
    real = tensor([[1, 1, 1, 1], [1, 1, 0, 0], [0, 1, 1, 1], [1, 1, 1, 0]])
    assert stop_mask(responses, [2, 3]).tolist() == [[1, 1, 0, 0], [1, 1, 1, 0], [1, 0, 0, 0], [1, 1, 1, 1]]
    assert stop_mask(responses, [2, 3], real).tolist() == [[1, 1, 0, 0], [1, 1, 0, 0], [0, 1, 1, 1], [1, 1, 1, 0]]


@pytest.mark.parametrize(
    ("returned", "expected"),
    [
        (([[5, 3, 7, 2]], None), ([5, 3], [1, 1], True)),
        (([[5, 2, 2, 2]], [[1, 1, 0, 0]]), ([5, 2], [1, 1], True)),
        (([[5, 2, 7]], [[1, 0, 1]]), ([5, 2, 7], [1, 0, 1], False)),  # a tool's stop token ends nothing
        (([[5, 2, 7, 8, 3, 9]], [[1, 1, 0, 1, 1, 1]]), ([5, 2, 7, 8, 3], [1, 1, 0, 1, 1], True)),  # a tool's turn
        ((tensor([[2, 5, 6, 2]]), torch.ones(1, 4), tensor([[0, 1, 1, 0]])), ([5, 6], [1, 1], False)),
    ],
)
def test_what_a_rollout_fn_returns(returned, expected):
    assert read_responses(returned, 1, {2, 3}, vocabulary=10) == [Response(*expected)]


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        (([[5, 6, 7]], [[0, 0, 1, 1, 1]]), "row 0 has 5 values, but its response has 3"),
        (([[5, 6, 7]], [[1, 1]]), "row 0 has 2 values"),
        (([[5, 6]], [[1, 2]]), "other than 0 and 1"),
        (([[5, 6]], [[1, 0.5]]), "whole numbers"),
        (([[5], [6]], [[1], [1]]), "2 responses for 1 prompts"),
        ((["text"], None), "not text"),
        (([[5, 10]], None), "the id 10"),
        ([[5, 6], [1, 1]], "must return the tuple"),
    ],
)
def test_bad_rollouts_are_refused(returned, message):
    with pytest.raises(SettingsError, match=message):
        read_responses(returned, 1, {2}, vocabulary=10)


def test_joining_refuses_a_mask_of_the_whole_sequence_and_an_empty_query():
    query = tensor([[11, 12]])
    with pytest.raises(SettingsError, match="none for the prompt"):
        join_rollouts(query, torch.ones_like(query), [[21]], [[0, 0, 1]])
    with pytest.raises(SettingsError, match="empty"):
        join_rollouts(query, torch.zeros_like(query), [[21]])
