"""Set-up that the whole suite shares."""

import os

import pytest

from rlhf_data.synthetic.tokenizer import tokenizer_files

os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"
os.environ.setdefault("OMP_NUM_THREADS", "1")  # the suite runs one process a core


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Leave the user's cache alone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RLHF_DATA_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def tiny_tokenizer(tmp_path_factory):
    """The folder of a byte-level BPE that needs no download."""
    folder = tmp_path_factory.mktemp("tiny_tokenizer")
    for name, content in tokenizer_files().items():
        (folder / name).write_bytes(content)
    return folder
