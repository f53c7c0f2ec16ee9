"""The way in: from a source and a tokenizer to a cached entry, and from there to tensors."""

import json
import operator
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlhf_data.building.request import Request
from rlhf_data.building.verdict import check_entry
from rlhf_data.cache.entry import Entry
from rlhf_data.cache.folder import Cache
from rlhf_data.core.errors import CacheError, SettingsError
from rlhf_data.core.settings import STORED_KINDS, Settings, assignments, check_choice, check_count
from rlhf_data.host.console import say
from rlhf_data.host.digest import Memo
from rlhf_data.sources.resolve import open_sources
from rlhf_data.tokenization.loading import load_tokenizer

if TYPE_CHECKING:
    from tensordict import TensorDict

    from rlhf_data.batching.dataloader import BatchLoader
    from rlhf_data.batching.dataset import TokenizedDataset

SAMPLE = Path(__file__).with_name("sample.jsonl")


class TokenizedDatasetLoader:
    """Prepare preference or prompt data once, and serve it from the cache from then on.

    `source` is a file, glob, folder, zip, URL, hub name, `datasets.Dataset`, `DatasetDict`, a list of dicts, or a
    list of several of these; None reads a small sample. docs/prepare.md describes every argument.

    Nothing is read until `prepare`, `load` or `dataloader` is called, and each call looks at the source anew.
    """

    def __init__(
        self,
        source: Any = None,
        *,
        kind: str = "dpo",
        tokenizer: Any = "gpt2",
        tokenizer_kwargs: Mapping[str, Any] | None = None,
        split: str = "train",
        max_length: int | None = None,
        max_prompt_length: int | None = None,
        overflow: str = "drop",
        pre_tokenization_hook: Callable[[Any], Any] | str | None = None,
        hook_version: str | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        config: str | None = None,
        revision: str | None = None,
        storage_options: dict[str, Any] | None = None,
        text_as: str | None = None,
        columns: Mapping[str, str] | Sequence[str] | str | None = None,
        keep: Sequence[str] | str | None = None,
        labels: Mapping[str, Any] | str | None = None,
        pairs: str = "best-worst",
        limit: int | None = None,
        dedup: bool = False,
        validation: float | None = None,
        seed: int = 0,
        chat_template: str | os.PathLike[str] | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        keep_control_tokens: bool = False,
        allow_template_loss: bool = False,
        max_dropped: float | None = None,
        num_proc: int | None = None,
        fast_path: bool = True,
        cached_only: bool = False,
        refresh: bool = False,
        ray_address: str | None = None,
    ) -> None:
        check_choice("kind", kind, STORED_KINDS)
        check_count("num_proc", num_proc)
        if max_dropped is not None and not 0 <= max_dropped <= 1:
            raise SettingsError(f"max_dropped is a fraction from 0 to 1, such as 0.01, not {max_dropped!r}.")
        if cached_only and (refresh or not fast_path):
            raise SettingsError("cached_only builds nothing, so it does not go with refresh or with no fast path.")
        if hook_version is not None and pre_tokenization_hook is None:
            raise SettingsError("hook_version names the version of a hook, and there is no hook.")
        if num_proc is not None and ray_address is not None:
            raise SettingsError("Ray chooses the number of workers. Leave out num_proc or ray_address.")
        held_out = validation is not None and split == "validation"
        self._settings = Settings(
            kind=STORED_KINDS[kind],
            text_as=text_as,
            columns=assignments("--column", columns),
            keep=(keep,) if isinstance(keep, str) else tuple(dict.fromkeys(keep or ())),
            labels=assignments("--labels", labels),
            pairs=pairs,
            limit=_plain(limit),
            dedup=bool(dedup),
            validation=validation,
            held_out=held_out,
            seed=0 if validation is None else _plain(seed),
            max_length=_plain(max_length),
            max_prompt_length=_plain(max_prompt_length),
            overflow=overflow,
            chat_template_kwargs=_json_object("chat_template_kwargs", chat_template_kwargs),
            keep_control_tokens=bool(keep_control_tokens),
            allow_template_loss=bool(allow_template_loss),
        )
        self._source, self._kind, self._cache = source, kind, Cache(cache_dir)
        self._source_options: dict[str, Any] = {
            "split": "train" if held_out else split,
            "config": config,
            "revision": revision,
            "storage_options": storage_options,
            "hook": pre_tokenization_hook,
            "hook_version": hook_version,
        }
        self._tokenizer, self._tokenizer_kwargs, self._chat_template = tokenizer, tokenizer_kwargs, chat_template
        self._max_dropped, self._num_proc, self._ray_address = max_dropped, num_proc, ray_address
        self._fast_path, self._cached_only, self._refresh = fast_path, cached_only, refresh

    def prepare(self) -> "TokenizedDataset":
        """The rows as they are stored: ragged, compact and memory-mapped."""
        entry, _ = self.entry()
        # Imported after the build, so that its workers are not forked from a process that holds torch.
        from rlhf_data.batching.dataset import TokenizedDataset
        from rlhf_data.cache.store import Store

        return TokenizedDataset(Store(entry), self._kind, self._cache)

    def load(self) -> "TensorDict":
        """All rows as one memory-mapped TensorDict, padded to the longest. That copy can be far larger."""
        return self.prepare().load()

    def dataloader(self, batch_size: int | None = None, **options: Any) -> "BatchLoader":
        """A `torch.utils.data.DataLoader` of TensorDicts. docs/batches.md lists the options."""
        return self.prepare().dataloader(batch_size, **options)

    def entry(self) -> tuple[Entry, bool]:
        """Find or build the entry without importing torch, and say whether it was a hit. Not a public name."""
        request = self._request()
        if not self._cached_only:
            entry, hit = self._obtain(request)
        elif found := self._cache.find(request.key):
            entry, hit = found, True
        else:
            why = request.why_missed(self._cache.described()) or "no entry has this source"
            raise CacheError(f"The entry is not in {self._cache.root}: {why}. Prepare it once without --cached-only.")
        check_entry(entry, self._max_dropped)
        return entry, hit

    def _request(self) -> Request:
        memo = self._cache.memo
        if self._source is None:
            say("No source was given, so this reads the small sample that ships with rlhf-data.")
        sources = open_sources(SAMPLE if self._source is None else self._source, memo=memo, **self._source_options)
        kwargs, template = dict(self._tokenizer_kwargs or {}), _read_template(self._chat_template)
        spec = load_tokenizer(self._tokenizer, kwargs, template, memo if self._fast_path else Memo(None))
        return Request(
            sources, spec, replace(self._settings, max_length=self._settings.max_length or spec.facts.max_length)
        )

    def _obtain(self, request: Request) -> tuple[Entry, bool]:
        cache, afresh = self._cache, self._refresh or not self._fast_path

        def build(draft: Path) -> dict[str, Any]:
            from rlhf_data.building.build import Build

            others = list(cache.described())  # with this one, if it is damaged: most of its shards may be whole
            if not (cache.entries / request.key).exists() and (why := request.why_missed(others)):
                say(f"Not in the cache: {why}.")
            how = Build(
                request, cache, self._fast_path, not afresh, self._max_dropped, self._num_proc, self._ray_address
            )
            description = how.run(draft, others)
            if not self._fast_path and not self._refresh:
                _compare(cache, request.key, description)
            return description

        found = cache.obtain(request.key, build, refresh=afresh, resume=self._fast_path)
        self._refresh = False  # once is enough: `prepare()` and then `dataloader()` should not build twice
        return found


def _compare(cache: Cache, key: str, rebuilt: dict[str, Any]) -> None:
    """Fail if the entry in the cache is not what the reference has just made."""
    existing = None
    with suppress(CacheError):
        existing = cache.find(key)
    if existing is None:
        return
    listed = existing.description["files"]
    differing = [name for name, file in rebuilt["files"].items() if listed.get(name) != file]
    if faults := differing or existing.faults(read=True):
        raise CacheError(
            f"The entry at {existing.path} differs from what the reference gives ({faults[0]}). "
            "Replace it with --no-fast-path --refresh, and please report this."
        )


def _plain(count: Any) -> Any:
    """A numpy integer as an int, since settings are written as JSON. `Settings` refuses what is no integer."""
    return operator.index(count) if hasattr(count, "__index__") and not isinstance(count, bool) else count


def _json_object(name: str, value: Mapping[str, Any] | None) -> dict[str, Any]:
    try:
        return json.loads(json.dumps(dict(sorted((value or {}).items()))))
    except (TypeError, AttributeError) as error:
        raise SettingsError(f"{name} takes a dict of JSON values: {error}.") from None


def _read_template(template: str | os.PathLike[str] | None) -> str | None:
    if template is None:
        return None
    try:
        text = (
            template
            if isinstance(template, str) and _is_jinja(template)
            else Path(template).expanduser().read_text("utf-8-sig")
        )
    except (OSError, ValueError) as error:
        raise SettingsError(f"Cannot read the chat template: {error}. Give a Jinja file in UTF-8.") from None
    if not _is_jinja(text) or text.lstrip().startswith(('{"', "{\n")):
        raise SettingsError(f"{template} is no Jinja template. Give a file that holds the template alone.")
    return text


def _is_jinja(text: str) -> bool:
    return "{{" in text or "{%" in text
