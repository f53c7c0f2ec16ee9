"""Hooks that `--hook` knows by name."""

from typing import Any

from rlhf_data.core.errors import SourceError

_CUE = "TL;DR:"


def tldr(dataset: Any) -> Any:
    """End each prompt in `\\nTL;DR:` and start each summary with one space, wherever the source has put that cue."""
    summaries = [name for name in ("chosen", "rejected", "label", "completion") if name in dataset.column_names]
    _need(dataset, "tldr", "prompt")

    def mended(row: dict[str, Any]) -> dict[str, Any]:
        if isinstance(prompt := row["prompt"], str):
            post = prompt.rstrip().removesuffix(_CUE)
            row["prompt"] = post + _CUE if post.endswith("\n") else f"{post.rstrip()}\n{_CUE}"
        for name in summaries:
            if isinstance(row[name], str):
                row[name] = " " + row[name].lstrip().removeprefix(_CUE).lstrip()
        return row

    return map(mended, dataset)


def group_by_prompt(dataset: Any) -> Any:
    """Gather rows of one scored response each, as in HelpSteer, into one row for each prompt."""
    _need(dataset, "group_by_prompt", "prompt", "instruction", "question")
    response = _need(dataset, "group_by_prompt", "response", "completion", "output", "answer")
    score = _need(dataset, "group_by_prompt", "score", "rating", "reward", "helpfulness")
    asked = [
        name
        for name in ("system", "history", "prompt", "instruction", "question", "input")
        if name in dataset.column_names
    ]
    groups: dict[str, dict[str, Any]] = {}
    for row in dataset:
        prompt = {name: row[name] for name in asked}
        group = groups.setdefault(repr(prompt), {**prompt, "responses": [], "scores": []})
        group["responses"].append(row[response])
        group["scores"].append(row[score])
    return groups.values()


def _need(dataset: Any, hook: str, *names: str) -> str:
    for name in names:
        if name in dataset.column_names:
            return name
    raise SourceError(
        f"The hook {hook} needs a column called {' or '.join(names)}, and the source has "
        f"{', '.join(dataset.column_names) or 'no rows'}. Write a hook of your own for it."
    )


BUILT_IN = {"tldr": tldr, "group_by_prompt": group_by_prompt}
