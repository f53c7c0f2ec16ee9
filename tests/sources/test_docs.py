"""The examples on this layer's pages print what they say."""

import re

import pytest

from tests.helpers import ROOT


@pytest.mark.parametrize("page", ["sources.md", "dialects.md"])
def test_the_python_example(page, tiny_tokenizer, capsys):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    exec(code.replace('"gpt2"', repr(str(tiny_tokenizer))), {})
    assert capsys.readouterr().out.strip() == code.rpartition("# ")[2].strip()
