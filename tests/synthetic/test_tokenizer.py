import random

import pytest
from transformers import AutoTokenizer

from rlhf_data import synthetic
from rlhf_data.synthetic.text import words


@pytest.fixture(scope="module")
def tokenizer():
    return synthetic.tiny_tokenizer()


def test_any_text_round_trips_and_the_folder_gives_the_same_ids(tokenizer, tiny_tokenizer):
    saved = AutoTokenizer.from_pretrained(tiny_tokenizer)
    draw = random.Random(0)
    pieces = [*map(chr, range(0x250)), *words(), "  ", " .", "\r\n", "漢", "🙂", "\u2028", "<|endoftext|>"]
    for text in ["".join(pieces), *("".join(draw.choices(pieces, k=20)) for _ in range(200))]:
        ids = tokenizer.encode(text)
        assert tokenizer.decode(ids) == text
        assert saved.encode(text) == ids
    assert (saved.eos_token_id, saved.pad_token_id) == (tokenizer.eos_token_id, tokenizer.pad_token_id) == (256, 257)


def test_a_word_of_the_pairs_is_one_token_and_other_text_is_its_bytes(tokenizer):
    assert {len(tokenizer.encode(word)) for word in words()} == {1}
    assert tokenizer.encode("x漢\n") == list("x漢\n".encode())
