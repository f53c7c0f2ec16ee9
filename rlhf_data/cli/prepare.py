"""`rlhf-data prepare`."""

from dataclasses import asdict
from typing import Annotated

from typer import Option

from rlhf_data.cli import options
from rlhf_data.cli.output import clean_stdout, show, show_json


def prepare(
    source: options.Sources = None,
    tokenizer: Annotated[str, Option(help="A hub name or a folder.")] = "gpt2",
    kind: options.Kind = "dpo",
    split: options.Split = "train",
    max_length: options.MaxLength = None,
    max_prompt_length: Annotated[int | None, Option(help="Tokens in the prompt alone.")] = None,
    overflow: options.Overflow = "drop",
    hook: options.Hook = None,
    hook_version: Annotated[str | None, Option(help="Your promise that the hook is unchanged: skips it.")] = None,
    column: options.Columns = None,
    keep: options.Keep = None,
    labels: options.Labels = None,
    text_as: options.TextAs = None,
    pairs: Annotated[str, Option(help="For several scored responses: best-worst or all.")] = "best-worst",
    limit: Annotated[int | None, Option(help="Keep at most this many rows of each source.")] = None,
    dedup: Annotated[bool, Option("--dedup", help="Drop exact repeats.")] = False,
    validation: Annotated[
        float | None, Option(metavar="FRACTION", help="Hold out this share of prompts, as --split validation.")
    ] = None,
    seed: Annotated[int, Option(help="Of the validation split.")] = 0,
    tokenizer_kwargs: Annotated[str | None, Option(metavar="JSON", help="Passed to from_pretrained.")] = None,
    chat_template: Annotated[str | None, Option(metavar="FILE", help="Use this Jinja template.")] = None,
    chat_template_kwargs: Annotated[str | None, Option(metavar="JSON", help="Passed to the template.")] = None,
    keep_control_tokens: Annotated[
        bool, Option("--keep-control-tokens", help="Keep messages that spell special tokens.")
    ] = False,
    allow_template_loss: Annotated[
        bool, Option("--allow-template-loss", help="Keep rows of which the template leaves something out.")
    ] = False,
    max_dropped: Annotated[
        float | None, Option(metavar="FRACTION", help="Fail if more rows are dropped; 0 stops at the first.")
    ] = None,
    config: Annotated[str | None, Option(help="A hub data set's configuration.")] = None,
    revision: Annotated[str | None, Option(help="A hub data set's branch, tag or commit.")] = None,
    storage_options: options.StorageOptions = None,
    cache_dir: options.CacheDir = None,
    cached_only: Annotated[bool, Option("--cached-only", help="Fail if the entry is not in the cache.")] = False,
    refresh: Annotated[bool, Option("--refresh", help="Build the entry again.")] = False,
    no_fast_path: Annotated[
        bool, Option("--no-fast-path", help="Recompute with transformers alone; fail if the entry differs.")
    ] = False,
    num_proc: Annotated[int | None, Option(help="Worker processes. Default: one a core, at most 16.")] = None,
    ray_address: Annotated[str | None, Option(help="Build on this running Ray cluster.")] = None,
    json: options.Json = False,
) -> None:
    """Tokenize data into a cache entry. With no SOURCE, a small sample."""
    from rlhf_data.cli.summary import summary
    from rlhf_data.loader import TokenizedDatasetLoader

    loader = TokenizedDatasetLoader(
        (source if len(source) > 1 else source[0]) if source else None,
        kind=kind,
        tokenizer=tokenizer,
        tokenizer_kwargs=options.json_object("--tokenizer-kwargs", tokenizer_kwargs),
        split=split,
        max_length=max_length,
        max_prompt_length=max_prompt_length,
        overflow=overflow,
        pre_tokenization_hook=hook,
        hook_version=hook_version,
        cache_dir=cache_dir,
        config=config,
        revision=revision,
        storage_options=options.json_object("--storage-options", storage_options) or None,
        text_as=text_as,
        columns=column,
        keep=keep,
        labels=labels,
        pairs=pairs,
        limit=limit,
        dedup=dedup,
        validation=validation,
        seed=seed,
        chat_template=chat_template,
        chat_template_kwargs=options.json_object("--chat-template-kwargs", chat_template_kwargs),
        keep_control_tokens=keep_control_tokens,
        allow_template_loss=allow_template_loss,
        max_dropped=max_dropped,
        num_proc=num_proc,
        fast_path=not no_fast_path,
        cached_only=cached_only,
        refresh=refresh,
        ray_address=ray_address,
    )
    with clean_stdout():
        entry, hit = loader.entry()
    if json:
        sizes = {name: entry.description[name] for name in ("tokens", "lengths")}
        show_json({"path": entry.path, "key": entry.key, "cache_hit": hit, **asdict(entry.report), **sizes})
    else:
        show(summary(entry, hit, kind, tokenizer))
