import pytest

from rlhf_data import TokenizedDatasetLoader
from tests.helpers import write_jsonl


@pytest.fixture
def prepare(tmp_path, tiny_tokenizer):
    """Rows -> the path of their entry, by way of the file `name`."""

    def make(rows, name="pairs.jsonl", **options):
        source = write_jsonl(tmp_path / name, rows)
        options = {"tokenizer": tiny_tokenizer, "cache_dir": tmp_path / "cache", **options}
        return TokenizedDatasetLoader(source, **options).entry()[0].path

    return make
