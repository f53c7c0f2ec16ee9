from html.parser import HTMLParser

import pytest

from tests.helpers import cli
from tests.insight.rows import pair

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


def test_the_datas_text_stays_text_and_nothing_is_fetched(prepare, tmp_path):
    markup = "</dd><script>1</script><img src=x>{{ 7*7 }}&amp;"
    rows = [pair(markup, "\x1b\u202e" + markup, " b")] * 2 + [pair("Q", "a", "a")]
    entry, out = prepare(rows, name="<img src=y onerror=1>.jsonl"), tmp_path / "audit.html"
    assert cli("audit", entry, "--against", entry, "--html", out, "--json").json()["duplicate_rows"] == 1
    page = Page(out)
    assert {"svg", "rect"} <= page.tags
    assert not page.tags & {"script", "img", "link", "iframe"}
    assert not page.attributes & {"src", "href", "onerror"}
    assert "\\x1b\\u202e" + markup in page.text
    assert "<img src=y onerror=1>.jsonl" in page.text


def test_a_failed_gate_still_writes_the_page(prepare, tmp_path):
    out = tmp_path / "reports" / "audit.html"
    assert cli("audit", prepare([pair("Q", "1", "2")] * 2), "--html", out, "--fail-on", "any").code == 1
    assert "1 row repeats an earlier one" in Page(out).text


def test_a_path_that_cannot_be_written_gets_a_message(prepare, tmp_path):
    entry = prepare([pair("Q", "1", "2")])
    assert "is a folder" in cli("audit", entry, "--html", tmp_path).err
    assert "Cannot write" in cli("audit", entry, "--html", tmp_path / "pairs.jsonl" / "audit.html").err
