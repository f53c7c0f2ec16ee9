"""`rlhf-data prepare`, as a user meets it."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from transformers import AutoTokenizer

from rlhf_data import TokenizedDatasetLoader
from rlhf_data.host.digest import digest_bytes
from rlhf_data.synthetic.tokenizer import tokenizer_files
from tests.helpers import cli, cli_process, numbered_pairs, write_jsonl


def test_the_sample_and_the_line_that_loads_it():
    result = cli("prepare", "--tokenizer", "gpt2")
    assert "sample" in result.err and "48 read, 48 kept" in result.out
    scope = {}
    exec(result.out.splitlines()[-1].removeprefix("Load it").strip(), scope)
    assert scope["data"][0]["chosen_input_ids"][:2].tolist() == [24361, 25]  # "Question", ":"


def test_json_is_all_that_reaches_stdout(tmp_path, tiny_tokenizer):
    (tmp_path / "hooks.py").write_text("def first(data):\n    print('noise')\n    return data.select(range(3))\n")
    source = write_jsonl(tmp_path / "rows.jsonl", [{"prompt": "1"}, *numbered_pairs(4)])
    command = ("prepare", source, "--tokenizer", tiny_tokenizer, "--hook", f"{tmp_path}/hooks.py:first", "--json")
    first, second = cli(*command).json(), cli(*command).json()
    expected = {"cache_hit": False, "source_rows": 5, "rows_read": 3, "rows_kept": 2, "dropped": {"missing_field": 1}}
    assert {name: first[name] for name in expected} == expected
    assert second == {**first, "cache_hit": True}


def test_the_summary_shows_dropped_rows_notes_and_unused_columns(tmp_path, tiny_tokenizer):
    rows = [{"prompt": "I like", "chosen": "cats", "rejected": "dogs", "\x1b[31mbrief": "Be polite to them."}] * 30
    source = write_jsonl(tmp_path / "rows.jsonl", rows)
    source.write_text(source.read_text() + '{"prompt": "cut')
    out = cli("prepare", source, "--tokenizer", tiny_tokenizer).out
    for part in (
        "31 read, 30 kept, 1 dropped: 1 malformed",
        "rows.jsonl, line 31",
        "space or newline missing",
        "brief",
    ):
        assert part in out
    assert "\x1b" not in out


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["missing.jsonl"], "missing.jsonl"),
        (["--tokenizer", "./missing"], "./missing"),
        (["--tokenizer", "."], "Cannot load the tokenizer"),
        (["--kind", "reward"], "comparison"),
        (["--column", "chosen=best"], "best"),
        (["--chat-template", "missing.jinja"], "missing.jinja"),
        (["--tokenizer-kwargs", "revision=main"], "JSON object"),
        (["--cache-dir", "/dev/null/cache"], "Cannot write"),
    ],
)
def test_a_mistake_gets_a_short_message(flags, cause, tmp_path, monkeypatch, tiny_tokenizer):
    monkeypatch.chdir(tmp_path)
    result = cli("prepare", "--tokenizer", tiny_tokenizer, *flags)
    assert (result.code, result.out) == (1, "") and cause in result.err.splitlines()[-1]


def imported_by(*args):
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "rlhf_data", *map(str, args)], capture_output=True)
    assert done.returncode == 0, done.stderr
    return {line.rpartition(b"|")[2].strip().decode() for line in done.stderr.splitlines()}


def test_heavy_libraries_are_imported_only_where_needed(tmp_path, tiny_tokenizer):
    heavy = {"torch", "tensordict", "transformers", "datasets", "pyarrow"}
    assert not imported_by("--help") & {*heavy, "numpy"}
    flags = ("--tokenizer", tiny_tokenizer, "--cache-dir", tmp_path)
    assert "torch._C" not in imported_by("prepare", *flags)
    in_process = AutoTokenizer.from_pretrained(tiny_tokenizer)
    assert TokenizedDatasetLoader(tokenizer=in_process, cache_dir=tmp_path).entry()[1]
    command = ("prepare", write_jsonl(tmp_path / "rows.jsonl", numbered_pairs(77)), *flags)
    assert imported_by(*command) & {*heavy, "numpy"} == {"numpy"}
    assert not imported_by(*command) & {*heavy, "numpy"}


@pytest.fixture
def hub():
    """A hub with one tokenizer, whose files can be changed."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.rpartition("/")[2]
            body = b"[]" if "/tree/" in self.path else b"{}" if "/api/" in self.path else server.files.get(name)
            self.send_response(404 if body is None else 200)
            self.send_header("X-Repo-Commit", digest_bytes(b"".join(server.files.values())) + "0" * 8)
            self.send_header(*(("X-Error-Code", "EntryNotFound") if body is None else ("ETag", digest_bytes(body))))
            self.send_header("Content-Length", len(body or b""))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body or b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files = tokenizer_files()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_a_hub_name_follows_its_commit_and_works_when_the_hub_is_gone(hub, tmp_path):
    env = {
        **os.environ,
        "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
        "HF_HOME": str(tmp_path),
        "no_proxy": "*",
    }
    env.pop("HF_HUB_OFFLINE", None)

    def prepare():
        return cli_process("prepare", "--tokenizer", "ours/tiny", "--cache-dir", tmp_path / "cache", "--json", env=env)

    assert [prepare().json()["cache_hit"] for _ in range(2)] == [False, True]
    config = json.loads(hub.files["tokenizer_config.json"])
    hub.files["tokenizer_config.json"] = json.dumps({**config, "eos_token": config["pad_token"]}).encode()
    changed = prepare()
    assert not changed.json()["cache_hit"] and "another tokenizer" in changed.err
    hub.shutdown()
    hub.server_close()
    assert prepare().json() == {**changed.json(), "cache_hit": True}
