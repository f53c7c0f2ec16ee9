"""What is asked for, by content: its key, and how it differs from what the cache holds."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from rlhf_data.cache.entry import Entry
from rlhf_data.cache.folder import make_key
from rlhf_data.core.settings import RULES_VERSION, Settings
from rlhf_data.sources.model import Source
from rlhf_data.tokenization.spec import TokenizerSpec


@dataclass(frozen=True)
class Request:
    sources: Sequence[Source]
    spec: TokenizerSpec
    settings: Settings

    @property
    def key(self) -> str:
        return make_key([self.describe(), self.spec.facts.digest, asdict(self.settings)])

    def describe(self) -> dict[str, Any]:
        return {"rules_version": RULES_VERSION, "source_digests": [source.digest for source in self.sources]}

    def why_missed(self, entries: Iterable[Entry]) -> str:
        """Compare with the nearest entry of the same content or, failing that, of the same names, if there is one."""
        compared = [self._differences(entry.description) for entry in entries if "source_digests" in entry.description]
        nearest = min(filter(None, compared), key=lambda found: (found[0] != "same source", len(found)), default=None)
        return ", ".join(nearest) if nearest else ""

    def _differences(self, old: dict[str, Any]) -> list[str]:
        if old["source_digests"] == self.describe()["source_digests"]:
            found = ["same source"]
        elif [source["name"] for source in old["report"]["sources"]] == [source.name for source in self.sources]:
            found = ["same name, but other rows (the source, the split or the hook changed)"]
        else:
            return []
        tokenizer = self.spec.describe()
        if old["tokenizer"]["base_digest"] != tokenizer["base_digest"]:
            found.append("another tokenizer")
        elif old["tokenizer"]["digest"] != tokenizer["digest"]:
            found.append("another chat template")
        before = {**old["settings"], "rules_version": old["rules_version"]}
        now = json.loads(json.dumps({**asdict(self.settings), "rules_version": RULES_VERSION}))
        for settings in before, now:  # under the name that users gave it
            settings["split"] = "validation" if settings.pop("held_out", False) else "train"
        return found + [
            f"{name} {before.get(name)} -> {value}" for name, value in now.items() if before.get(name) != value
        ]
