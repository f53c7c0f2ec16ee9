"""Turn what the user named into `Source`s."""

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import unquote, urlsplit

from rlhf_data.core.errors import SettingsError, SourceError
from rlhf_data.host.digest import Memo
from rlhf_data.sources import hub, remote, splits
from rlhf_data.sources.formats.files import SUFFIXES, suffix_of
from rlhf_data.sources.model import Source
from rlhf_data.sources.objects import is_dataset, rows_source
from rlhf_data.sources.trees import Tree, local_tree


class _Objects:
    """Rows in memory, by split. Rows that come with no split are whichever is asked for."""

    def __init__(self, given: Any) -> None:
        self.given = given
        self.by_split = isinstance(given, Mapping)
        if self.by_split and not all(is_dataset(rows) or _is_rows(rows) for rows in given.values()):
            raise SettingsError("A dict as a source maps splits to rows. For columns, use datasets.Dataset.from_dict.")

    def split_names(self) -> list[str]:
        return list(map(str, self.given)) if self.by_split else ["train"]

    def dataset(self, split: str) -> Any:
        if not self.by_split:
            return self.given
        if (found := splits.find_split(self.split_names(), split)) is None:
            raise splits.no_such_split("The DatasetDict", split, self.split_names())
        return {str(name): rows for name, rows in self.given.items()}[found]

    def source(self, split: str) -> Source:
        return rows_source(self.dataset(split))


def _is_rows(value: Any) -> bool:
    if not isinstance(value, list | tuple):
        return type(value).__module__.startswith("datasets.") and not isinstance(value, Mapping)
    return not value or any(isinstance(row, Mapping) and type(row).__name__ != "DatasetDict" for row in value[:100])


def _place(source: Any, memo: Memo, config: str | None, revision: str | None, options: Any) -> Any:
    """What holds the source's splits: a `Tree`, a `HubDataset` or `_Objects`."""
    if not isinstance(source, str | os.PathLike):
        return _Objects(source)
    text = os.fspath(source)
    if text.startswith("file://"):
        text = unquote(urlsplit(text).path)
    elif remote.is_url(text):
        from rlhf_data.sources.downloads import remote_tree

        return remote_tree(text, options, memo, config)
    if text and (tree := local_tree(text, memo, config)):
        return tree
    could_be_on_hub = isinstance(source, str) and hub.NAME.fullmatch(text) and suffix_of(text) not in SUFFIXES
    if could_be_on_hub and not os.path.isdir(os.path.dirname(text)):
        return hub.HubDataset(text, config, revision, memo)
    raise SourceError(f"There is no file or folder {remote.redact(text)!r}.{_near(text)}")


def _near(text: str) -> str:
    from difflib import get_close_matches

    folder, name = os.path.split(text)
    try:
        close = get_close_matches(name, os.listdir(folder or "."), 1, 0.75)
    except (OSError, ValueError):
        close = []
    return f" Did you mean {os.path.join(folder, close[0])!r}?" if close else " Check the path."


def _places(source: Any, memo: Memo, config: str | None, revision: str | None, options: Any) -> list[Any]:
    if isinstance(source, list | tuple) and not source:
        raise SourceError("The source is an empty list. Give rows, or the names of files.")
    several = isinstance(source, list | tuple) and not _is_rows(source)
    places = [_place(one, memo, config, revision, options) for one in (source if several else [source])]
    on_hub = any(isinstance(place, hub.HubDataset) for place in places)
    if revision and not on_hub:
        raise SettingsError("revision is for a data set on the hub. In an hf:// URL, write it as NAME@REVISION.")
    if config and not on_hub and not any(isinstance(place, Tree) and place.takes_config for place in places):
        raise SettingsError("config is for a data set on the hub, or a folder laid out like one. Leave it out.")
    return places


def open_sources(
    source: Any,
    *,
    split: str,
    memo: Memo,
    config: str | None = None,
    revision: str | None = None,
    storage_options: dict[str, Any] | None = None,
    hook: Any = None,
    hook_version: str | None = None,
) -> list[Source]:
    """One `Source` for each thing named, in order, with names that differ. The hook runs on each by itself."""
    if hook is None and hook_version is not None:
        raise SettingsError("hook_version is given, but no hook. Give both or neither.")
    places = _places(source, memo, config, revision, storage_options)
    sources, seen = [], Counter[str]()
    for place in places:
        opened = place.source(str(split))
        if hook is not None:
            from rlhf_data.sources.hooks import hooked

            own = None if isinstance(place, Tree) else lambda place=place: place.dataset(str(split))
            opened = hooked(opened, hook, hook_version, own)
        seen[opened.name] += 1
        name = opened.name if seen[opened.name] == 1 else f"{opened.name} ({seen[opened.name]})"
        sources.append(replace(opened, name=name, alone=len(places) == 1))
    return sources


def list_splits(
    source: Any,
    *,
    memo: Memo,
    config: str | None = None,
    revision: str | None = None,
    storage_options: dict[str, Any] | None = None,
) -> list[str]:
    """The splits that every source has. A file named by itself is `train`, whatever it is called."""
    names = [place.split_names() for place in _places(source, memo, config, revision, storage_options)]
    return [split for split in names[0] if all(splits.find_split(other, split) for other in names[1:])]
