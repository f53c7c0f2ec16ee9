import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from rlhf_data import SettingsError
from tests.helpers import ROOT, SHARED, needs_shared


def has_namespaces():
    return shutil.which("ip") and subprocess.run(["unshare", "--net", "--mount", "true"]).returncode == 0


@needs_shared
def test_on_a_two_node_cluster():
    if not has_namespaces():
        pytest.skip("needs iproute2 and the right to make namespaces")
    inner = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", Path(__file__).with_name("ray_cluster.py")]
    done = subprocess.run([SHARED / "tools" / "on-loopback", *inner], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("address", ["local", "", "closed"])
def test_no_head_is_ever_started(build, address, monkeypatch):
    monkeypatch.setattr("ray.init", lambda **_: pytest.fail("Ray was asked to connect"))
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = address.replace("closed", f"127.0.0.1:{unused.getsockname()[1]}")
        with pytest.raises(SettingsError, match="Cannot reach a Ray cluster"):
            build(num_proc=None, ray_address=address)
