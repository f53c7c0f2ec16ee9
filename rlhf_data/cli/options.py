"""Arguments that several commands take, and their parsing."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from rlhf_data.core.errors import SettingsError

Sources = Annotated[
    list[str] | None,
    Argument(metavar="[SOURCE]...", help="Files, globs, folders, zips, URLs or hub names.", show_default=False),
]
EntryName = Annotated[str, Argument(metavar="ENTRY", help="An entry's path, or the start of its key.")]
CacheDir = Annotated[Path | None, Option(help="Default: $RLHF_DATA_CACHE, else the platform's cache folder.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object on stdout and nothing else.")]
Kind = Annotated[str, Option(help="dpo, comparison, prompt, unpaired or sft.")]
Split = Annotated[str, Option(help="The split to read.")]
MaxLength = Annotated[int | None, Option(help="Tokens in a prompt with its response. Default: the tokenizer's limit.")]
Overflow = Annotated[str, Option(help="For longer rows: drop, truncate or error.")]
Hook = Annotated[str | None, Option(help="module:function, file.py:function, or the built-in tldr.")]
Columns = Annotated[
    list[str] | None, Option("--column", metavar="FIELD=COLUMN", help="Map a column, as in chosen=answer.good.")
]
Keep = Annotated[list[str] | None, Option(metavar="COLUMN", help="Carry this column into the batches.")]
Labels = Annotated[str | None, Option(help="What the labels mean, as in first=1,second=2,tie=0.")]
TextAs = Annotated[str | None, Option(help="Read strings as chat turns or as plain text: chat or plain.")]
StorageOptions = Annotated[str | None, Option(metavar="JSON", help="For URLs: keys, endpoint and the like.")]


def json_object(flag: str, text: str | None) -> dict[str, Any]:
    try:
        value = json.loads(text or "{}")
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise SettingsError(f"""{flag} takes a JSON object, such as '{{"name": "value"}}', with its quotes.""")
    return value
