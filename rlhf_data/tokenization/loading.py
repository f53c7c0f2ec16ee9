"""Turn a hub name, folder or object into a `TokenizerSpec`, from the memo where the same files were seen before."""

import copy
import json
import os
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from rlhf_data.core.errors import TokenizerError
from rlhf_data.host.digest import Memo, stamp
from rlhf_data.tokenization.capture import capture
from rlhf_data.tokenization.spec import Facts, TokenizerSpec
from rlhf_data.tokenization.template import BUILT_IN

_WEIGHTS_BYTES = 64 << 20  # larger files in a tokenizer's folder are judged by their stamp
_HUB_SECONDS = 3


def load_tokenizer(tokenizer: Any, kwargs: dict[str, Any], template: str | None, memo: Memo) -> TokenizerSpec:
    """`template` takes the place of the tokenizer's chat template."""
    if isinstance(tokenizer, str | os.PathLike):
        spec = _by_name(os.path.expanduser(tokenizer), kwargs, memo)
    elif not hasattr(tokenizer, "added_tokens_decoder"):
        raise TokenizerError(
            f"tokenizer takes a hub name, a folder or a transformers tokenizer, not {type(tokenizer).__name__}."
        )
    elif kwargs:
        raise TokenizerError("tokenizer_kwargs go to from_pretrained, so they need a name or folder, not an object.")
    else:
        spec = _captured(_copied(tokenizer))
    templates = {"default": template} if template else spec.facts.templates or {"default": BUILT_IN}
    spec.facts = replace(spec.facts, templates=templates)
    return spec


def installed(*packages: str) -> list[Any]:
    """A value that changes when one of these packages is installed again. It costs less than asking for versions."""
    specs = [find_spec(package) for package in packages]
    return [stamp(Path(spec.origin)) if spec and spec.origin else None for spec in specs]


def _copied(tokenizer: Any) -> Any:
    try:
        own = copy.deepcopy(tokenizer)
    except Exception as error:  # `tokenizers` raises a bare Exception for a part that is written in Python
        raise TokenizerError(f"The tokenizer cannot be copied, and an entry must carry it: {error}") from None
    if hasattr(own, "backend_tokenizer"):
        own.backend_tokenizer.model = tokenizer.backend_tokenizer.model  # a copy's Unigram scores are a bit off
    return own


def _captured(tokenizer: Any) -> TokenizerSpec:
    facts, files = capture(tokenizer)
    return TokenizerSpec(facts, files.copy, tokenizer)


def _by_name(name: str, kwargs: dict[str, Any], memo: Memo) -> TokenizerSpec:
    if os.path.isfile(name):
        raise TokenizerError(f"{name} is a file. Give the folder that holds the tokenizer's files.")
    if not os.path.isdir(name) and (not name or name[0] in "./" or name.count("/") > 1):
        raise TokenizerError(f"There is no tokenizer folder {name}. Give a folder, or a hub name such as gpt2.")
    reachable, current = (True, True) if os.path.isdir(name) else _ask_hub(name, kwargs)
    before = _fingerprint(name, kwargs, memo)
    if not reachable:
        kwargs = {**kwargs, "local_files_only": True}  # or transformers would retry for minutes

    def load() -> TokenizerSpec:
        spec = _captured(_from_pretrained(name, kwargs))
        after = _fingerprint(name, kwargs, memo)
        # Files that changed meanwhile may not be the ones that were read. A download is no such change.
        if after and spec.facts.has_backend and (after == before or not os.path.isdir(name)):
            memo.put(["tokenizer files", after], {name: data.decode() for name, data in spec.files.items()})
            memo.put(["tokenizer", after], asdict(spec.facts))
        return spec

    def files() -> dict[str, bytes]:
        saved = memo.get(["tokenizer files", before])
        return {name: text.encode() for name, text in saved.items()} if saved else load().files

    known = current and before and memo.get(["tokenizer", before])
    return TokenizerSpec(Facts(**known), files) if known else load()


def _from_pretrained(name: str, kwargs: dict[str, Any]) -> Any:
    from transformers import AutoTokenizer

    try:
        return AutoTokenizer.from_pretrained(name, **{"trust_remote_code": False, **kwargs})
    except Exception as error:  # each tokenizer class fails in its own way
        cause = str(error).strip().partition("\n")[0].rstrip(". ")
        raise TokenizerError(
            f"Cannot load the tokenizer {name}: {cause}. Give a hub name such as gpt2, or a tokenizer's folder."
        ) from None


def _snapshot(name: str, kwargs: dict[str, Any]) -> Path | None:
    """A file of the hub's local copy of `name`."""
    from huggingface_hub import try_to_load_from_cache

    for file in ("tokenizer_config.json", "config.json"):
        try:
            path = try_to_load_from_cache(name, file, kwargs.get("cache_dir"), kwargs.get("revision"))
        except ValueError:  # no name that the hub could have
            return None
        if isinstance(path, str):
            return Path(path)
    return None


def _ask_hub(name: str, kwargs: dict[str, Any]) -> tuple[bool, bool]:
    """Whether the hub answers, and whether the local copy is the commit to use."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url, is_offline_mode

    local, revision = _snapshot(name, kwargs), kwargs.get("revision")
    if local is None or revision == local.parent.name or kwargs.get("local_files_only") or is_offline_mode():
        return True, local is not None
    try:
        url = hf_hub_url(name, local.name, revision=revision)
        commit = get_hf_file_metadata(url, token=kwargs.get("token"), timeout=_HUB_SECONDS).commit_hash
    except Exception:  # whatever the cause, transformers too would then use the local copy
        return False, True
    return True, commit == local.parent.name


def _fingerprint(name: str, kwargs: dict[str, Any], memo: Memo) -> Any:
    """All that `from_pretrained` reads, or None if that cannot be told."""
    if any(option.endswith("_file") or option in ("trust_remote_code", "force_download") for option in kwargs):
        return None
    try:
        options = json.dumps({key: value for key, value in kwargs.items() if key != "local_files_only"}, sort_keys=True)
    except TypeError:
        return None
    if os.path.isdir(name):
        root = Path(name)
    elif file := _snapshot(name, kwargs):
        root = file.parent
    else:
        return None
    folder = root / kwargs.get("subfolder", "")
    paths = sorted(path for path in [*folder.glob("*"), *folder.glob("additional_chat_templates/*")] if path.is_file())
    files = [
        [path.name, stamp(path) if path.stat().st_size > _WEIGHTS_BYTES else memo.of_file(path)]
        for path in paths
        if os.access(path, os.R_OK)
    ]
    # transformers mends some tokenizers by their name.
    return [name, options, files, installed("transformers", "tokenizers", "rlhf_data.tokenization.capture")]
