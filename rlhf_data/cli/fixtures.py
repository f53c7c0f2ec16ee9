"""`rlhf-data fixtures`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from rlhf_data.cli import options


def fixtures(
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the zip.")],
    name: str = "synthetic",
    kind: options.Kind = "dpo",
    style: str = "chat",
) -> None:
    """Cut a mini data set from a source, and zip it for tests."""
    from rlhf_data.fixtures.cutting import Cut
    from rlhf_data.fixtures.generated import SPLITS, generated_rows

    cut = Cut(50, 0)
    for split in SPLITS:
        cut.add_split(split, generated_rows(split, 50, 0, kind, style))
    cut.save(out / f"{name}.zip")
