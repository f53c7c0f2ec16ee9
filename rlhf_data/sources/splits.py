"""Which files make which split, by the rules of `save_to_disk` and of the hub."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from pathlib import PurePosixPath
from typing import Any

from rlhf_data.core.errors import SourceError
from rlhf_data.sources.blobs import Blob, read_errors
from rlhf_data.sources.formats.files import SUFFIXES, suffix_of

_KEYWORDS = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "dev", "val"),
    "test": ("test", "testing", "eval", "evaluation"),
}
_SPLIT_OF = {word: split for split, words in _KEYWORDS.items() for word in words}
_SHARD = re.compile(r"(?:^|/)(\w+)-\d{5}-of-\d{5}[^/]*$")
_METADATA = {"config.json", "dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json"}
_METADATA |= {"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "metadata.json"}
_CARD_BYTES = 1 << 20

Splits = dict[str, list[str]]


def is_hidden(name: str) -> bool:
    """Whether this is, or lies in, something that a tool made for itself."""
    return any(part.startswith((".", "~$")) or part in ("__MACOSX", "__pycache__") for part in name.split("/"))


def is_data(name: str) -> bool:
    return suffix_of(name) in SUFFIXES and name.rpartition("/")[2] not in _METADATA


def stated_splits(tree: Mapping[str, Blob], config: str | None, source: str) -> Splits | None:
    """The splits that a folder's own files describe, or None if its file names have to tell."""
    if "dataset_dict.json" in tree or ("state.json" in tree and "dataset_info.json" in tree):
        splits = _saved_splits(tree, source)
    else:
        card = tree.get("README.md")
        configs = card.remember("configs", lambda: _configs(card)) if card else []
        if configs:
            return _config_splits(tree, configs, config, source)
        splits = None
    if config not in (None, "default"):
        names = [name for name in tree if name.startswith(f"{config}/") and is_data(name)]
        if not names:
            raise SourceError(f"{source} has no config {config!r}: no README.md lists it, and no folder has that name.")
        return named_splits(names, f"{config}/")
    return splits


def _saved_splits(tree: Mapping[str, Blob], source: str) -> Splits:
    def listed(name: str, pick: Callable[[Any], list[str]]) -> list[str]:
        def read() -> list[str]:
            with read_errors(name), tree[name].open() as file:
                return list(map(str, pick(json.loads(file.read(16 * _CARD_BYTES)))))

        try:
            return tree[name].remember("listed", read)
        except (ValueError, LookupError, TypeError, RecursionError):
            raise SourceError(f"{name} in {source} is missing or damaged. Save the data set again.") from None

    def files(folder: str) -> list[str]:
        names = listed(f"{folder}state.json", lambda state: [file["filename"] for file in state["_data_files"]])
        return [folder + name for name in names]

    if "dataset_dict.json" in tree:
        return {split: files(f"{split}/") for split in listed("dataset_dict.json", lambda saved: saved["splits"])}
    return {"": files("")}


def _configs(card: Blob) -> list[Any]:
    """The `configs` in a data set card's front matter."""
    with read_errors(card.name), card.open() as file:
        text = file.read(_CARD_BYTES).decode("utf-8-sig", "replace")
    front = re.match(r"\s*---\s*?\n(.*?)\n---", text, re.DOTALL)
    if not front or "configs" not in front[1]:
        return []
    import yaml

    try:
        return [
            {
                "name": str(config.get("config_name", "default")),
                "default": config.get("default") is True,
                "folder": str(config.get("data_dir") or ""),
                "patterns": _patterns(config.get("data_files")),
            }
            for config in yaml.safe_load(front[1]).get("configs") or []
        ]
    except (yaml.YAMLError, AttributeError, LookupError, TypeError, RecursionError) as error:
        raise SourceError(f"The configs at the top of {card.name} cannot be read: {error}. Mend them.") from None


def _patterns(data_files: Any) -> dict[str, list[str]]:
    if isinstance(data_files, list) and data_files and isinstance(data_files[0], dict):
        data_files = {item["split"]: item["path"] for item in data_files}
    elif data_files and not isinstance(data_files, dict):
        data_files = {"train": data_files}
    listed = {str(split): [paths] if isinstance(paths, str) else paths for split, paths in (data_files or {}).items()}
    if not all(isinstance(path, str) for paths in listed.values() for path in paths):
        raise TypeError("a path is not a string")
    return listed


def _config_splits(tree: Collection[str], configs: list[Any], config: str | None, source: str) -> Splits:
    if config is None:
        chosen = (
            configs if len(configs) == 1 else [one for one in configs if one["default"] or one["name"] == "default"]
        )
    else:
        chosen = [one for one in configs if one["name"] == config]
    if not chosen:
        problem = f"has no config {config!r}" if config else "has several configs"
        raise SourceError(f"{source} {problem}. Choose one with --config: {', '.join(one['name'] for one in configs)}.")
    folder = str(PurePosixPath(chosen[0]["folder"])).removeprefix(".")
    folder = f"{folder}/" if folder else ""
    names = [name for name in tree if name.startswith(folder) and is_data(name)]
    if not chosen[0]["patterns"]:
        return named_splits(names, folder)
    return {
        split: [name for pattern in patterns for name in matching(names, folder + pattern.removeprefix("./"))]
        for split, patterns in chosen[0]["patterns"].items()
    }


def matching(names: Collection[str], pattern: str) -> list[str]:
    """The names that a glob matches. `*` stays within a folder, and `**` does not."""
    pieces = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    expression = "".join(
        pieces.get(piece) or (piece.replace("[!", "[^") if place % 2 else re.escape(piece))
        for place, piece in enumerate(re.split(r"(\*\*/?|[*?]|\[!?[\w-]+\])", pattern))
    )
    return sorted(name for name in names if re.fullmatch(expression, name))


def named_splits(names: Collection[str], folder: str = "") -> Splits:
    """Splits by the files' names. Under "" are the files that name none."""

    def by_shard(name: str) -> str:
        match = _SHARD.search(name)
        is_split = match and ((name.startswith("data/") and match[1] != "data") or keyword(match[1]))
        return match[1] if match and is_split and not keyword(name.rpartition("/")[0]) else ""

    splits: Splits = defaultdict(list)
    for name in names:
        inner = name.removeprefix(folder)
        parent, _, file = inner.rpartition("/")
        splits[by_shard(inner) or keyword(parent) or keyword(file)].append(name)
    return dict(splits)


def keyword(text: str) -> str:
    """The split that a word in this name stands for, or ""."""
    return next((_SPLIT_OF[word] for word in re.split(r"[-._ /0-9]+", text.lower()) if word in _SPLIT_OF), "")


def find_split(splits: Collection[str], split: str) -> str | None:
    """The source's own name for a split: `valid` where `validation` is asked for."""
    if split in splits:
        return split
    alike = [name for name in splits if _SPLIT_OF.get(name.lower(), name) == _SPLIT_OF.get(split.lower(), split)]
    return alike[0] if len(alike) == 1 else None


def files_called(names: Collection[str], split: str) -> list[str]:
    """The files of a split with a name of its own, such as `test_prefs.jsonl` or `valid2/part-0.parquet`."""
    word = re.compile(rf"(?:^|[-._ /]){re.escape(split)}(?:[-._ /]|$)")
    return sorted(name for name in names if word.search(name.removesuffix(suffix_of(name))))


def no_such_split(source: str, split: str, splits: Collection[str]) -> SourceError:
    remedy = "Choose one with --split" if set(splits) != {"train"} else "To hold rows out of it, add --validation 0.05"
    return SourceError(f"{source} has no split {split!r}. It has: {', '.join(splits)}. {remedy}.")
