"""Rebuild this folder from data that the project generates. With `--check`, fail if it is out of date."""

import subprocess
import sys
from pathlib import Path

from rlhf_data.synthetic.tokenizer import tokenizer_files

ASSETS = Path(__file__).parent
STYLES = {"comparison": "plain", "prompt": "plain", "dpo": "chat"}


def main(flags):
    stale = False
    for kind, style in STYLES.items():
        recipe = ["--out", ASSETS, "--name", kind, "--kind", kind, "--style", style]
        stale |= subprocess.run([sys.executable, "-m", "rlhf_data", "fixtures", *recipe, *flags]).returncode != 0
    for name, content in tokenizer_files().items():
        path = ASSETS / "tiny_tokenizer" / name
        if not flags:
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(content)
        elif not path.is_file() or path.read_bytes() != content:
            print(f"{path} is out of date. Run `make fixtures`.", file=sys.stderr)
            stale = True
    return int(stale)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] in ([], ["--check"]) else __doc__)
