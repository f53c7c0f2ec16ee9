"""The package works outside the checkout. Its dependencies are those of the running environment."""

import json
import os
import subprocess
import sys

import pytest

from tests.helpers import ROOT


def pip(*args):
    command = [sys.executable, "-m", "pip", *args, "--quiet", "--no-deps", "--no-build-isolation", "--no-index"]
    subprocess.run(command, check=True)


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_sample_prepares_from_an_installed_copy(origin, tmp_path, tiny_tokenizer):
    if origin == "wheel":
        pip("wheel", ROOT, "--wheel-dir", tmp_path)
        (package,) = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this copy is no git repository")
    site = tmp_path / "site"
    pip("install", package, "--target", site)
    assert (site / "rlhf_data" / "py.typed").exists()

    def run(*command):
        env = {**os.environ, "PYTHONPATH": str(site)}
        return subprocess.run(command, cwd=tmp_path, env=env, check=True, stdout=subprocess.PIPE, text=True).stdout

    assert run(sys.executable, "-c", "import rlhf_data; print(rlhf_data.__file__)").startswith(str(site))
    assert (
        json.loads(run(site / "bin" / "rlhf-data", "prepare", "--tokenizer", tiny_tokenizer, "--json"))["rows_kept"]
        == 48
    )
