"""Run the examples of the pages on inspecting, exporting and migrating."""

import re
import shlex
import shutil

import pytest
import torch
import transformers

from rlhf_data import TokenizedDatasetLoader
from tests.helpers import blocks, cli, write_jsonl
from tests.insight.rows import MULTI_TURN, pair

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def run(code):
    names = {}
    exec(code, names)
    return names


@pytest.fixture
def project(tmp_path, monkeypatch, tiny_tokenizer, comparison_fixture):
    """The working folder that the page on migrating assumes."""
    pytest.importorskip("trl")
    pytest.importorskip("torchrl")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "datasets")
    rows = [pair(row["prompt"], row["chosen"], row["rejected"]) for row in comparison_fixture.rows()]
    write_jsonl(tmp_path / "pairs.jsonl", rows)
    shutil.copytree(tiny_tokenizer, "my-model")
    torch.manual_seed(0)
    config = transformers.GPT2Config(
        vocab_size=1024, n_embd=16, n_layer=1, n_head=2, bos_token_id=256, eos_token_id=256
    )
    transformers.GPT2LMHeadModel(config).save_pretrained("my-model")


@pytest.mark.parametrize("diff", blocks("migrating.md", "diff"), ids=["dpo", "reward"])
def test_two_changed_lines_leave_trls_loss_as_it_was(project, diff):
    lines = diff.splitlines()
    assert sum(line.startswith("+") for line in lines) == 2
    before, after = (run("\n".join(line[1:] for line in lines if not line.startswith(other))) for other in "+-")
    assert after["loss"] == pytest.approx(before["loss"], rel=1e-6)


def test_the_other_migrations(project):
    _, reward, loop = map(run, blocks("migrating.md", "python"))
    assert reward["model"].score.weight.grad.any()
    assert not torch.equal(loop["policy"].lm_head.weight, loop["reference"].lm_head.weight)


@pytest.mark.parametrize("page", ["audit.md", "export.md"])
def test_commands_and_python(tmp_path, monkeypatch, page):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "datasets")
    key = TokenizedDatasetLoader(tokenizer="gpt2").entry()[0].key
    for line in "".join(blocks(page, "sh")).splitlines():
        result = cli(*shlex.split(re.sub("ENTRY|EVALUATION", key, line))[1:])
        assert result.code == 0, result.err
    for code in blocks(page, "python"):
        run(code)


def test_the_row_shown_is_what_inspect_prints(prepare):
    (shown,) = blocks("audit.md", "text")
    assert cli("inspect", prepare([MULTI_TURN], tokenizer="gpt2")).out.endswith(shown)
