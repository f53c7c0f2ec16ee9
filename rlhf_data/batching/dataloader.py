"""The DataLoader."""

from typing import Any

import torch
from torch.utils.data import DataLoader

from rlhf_data.batching.dataset import TokenizedDataset


class BatchLoader(DataLoader):
    def __init__(self, data: TokenizedDataset, batch_size: int | None = None, *, seed: int = 0, **options: Any) -> None:
        generator = torch.Generator().manual_seed(seed)
        super().__init__(data, batch_size or 1, collate_fn=data.collate, generator=generator, **options)
