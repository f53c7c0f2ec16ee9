"""Log-probabilities of responses under a transformers causal model, in any layout.

The model's own forward pass runs, so wrappers, a bias in the head, scaling and soft-capping all apply. Only the
positions that predict a scored token reach its head.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from rlhf_data.batching.gather import IGNORE
from rlhf_data.batching.masks import attention_mask, is_flash, stacked, unwrap
from rlhf_data.batching.packed import beginnings, spread
from rlhf_data.batching.packing import arrange
from rlhf_data.core.errors import SettingsError

_FLASH_KEYS = ("cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k")
_TOKEN_KEYS = {"input_ids": 0, "position_ids": 0, "labels": IGNORE, "segment_ids": 0}  # with their padding
_LOGITS_AT_ONCE = {"cpu": 1 << 19}  # to stay in the processor's cache; other devices take 2**26


def response_logprobs(model: Any, batch: Any) -> Any:
    """Each response's log-probability: the sum over its tokens that carry loss, float32, in the order of `row_id`.

    Returns `(chosen, rejected)`, each `[pairs]`, for pairs in any layout, and one tensor `[rows]` for sft and
    unpaired batches. The batch is moved to the model's device.
    """
    core = unwrap(model)
    if "segment_ids" in batch:
        count, paired = 2 * len(batch["row_id"]), True
        inputs, places, targets, owners = _from_segments(model, core, batch if count else _stand_in(batch))
    else:
        count, paired = len(stacked(batch, "labels")), "labels" not in batch
        inputs, places, targets, owners = _from_padded(batch if count else _stand_in(batch), core.device)
    scores = token_logprobs(model, inputs, places, targets)
    # Summed in float32, a long response would lose more than the layouts differ by.
    exact = torch.float32 if scores.device.type == "mps" else torch.float64
    sums = scores.new_zeros(count + 1, dtype=exact).index_add(0, owners.to(scores.device), scores.to(exact))
    sums = sums[:count].float()
    return (sums[: count // 2], sums[count // 2 :]) if paired else sums


def token_logprobs(
    model: Any, inputs: Mapping[str, Any], places: torch.Tensor, targets: torch.Tensor, temperature: float = 1.0
) -> torch.Tensor:
    """The log-probability, float32 `[n]`, that the output at each of `places` gives to its token of `targets`.

    `inputs` are the model's keyword arguments, and `places` `[n]` index the flattened `input_ids`.
    """
    logits = _logits_at(model, inputs, places)
    return _LogProbability.apply(logits if temperature == 1 else logits / temperature, targets.to(logits.device))


Scoring = tuple[dict[str, Any], torch.Tensor, torch.Tensor, torch.Tensor]  # inputs; places, targets and owners `[n]`


def _from_padded(batch: Any, device: torch.device) -> Scoring:
    inputs = {key: stacked(batch, key).to(device) for key in ("input_ids", "attention_mask")}
    labels = stacked(batch, "labels").to(device)
    rows, columns = (labels[:, 1:] != IGNORE).nonzero(as_tuple=True)
    return inputs, rows * labels.shape[1] + columns, labels[rows, columns + 1], rows


def _from_segments(model: Any, core: Any, batch: Any) -> Scoring:
    pairs, kernel_keys = len(batch["row_id"]), {}
    tokens = {key: batch[key].to(core.device) for key in _TOKEN_KEYS}
    if "cu_seq_lens_q" in batch and is_flash(core):
        kernel_keys = {key: batch[key].to(core.device) if "cu_" in key else int(batch[key]) for key in _FLASH_KEYS}
    elif "cu_seq_lens_q" in batch:
        tokens = _folded(tokens, batch["cu_seq_lens_q"].cpu().numpy().astype(np.int64))
    inputs = {key: tokens[key] for key in ("input_ids", "position_ids")} | kernel_keys
    inputs["attention_mask"] = attention_mask(model, tokens | kernel_keys)

    labels, positions, segments = (tokens[key].flatten() for key in ("labels", "position_ids", "segment_ids"))
    (scored,) = ((labels != IGNORE) & (positions > 0)).nonzero(as_tuple=True)
    pair, side = (segments[scored] - 1) // 3, (segments[scored] - 1) % 3 - 1
    # A response's first token follows the prompt's last, though in a packed row the other response may lie between.
    last = segments.new_zeros(3 * pairs + 1)
    last.scatter_reduce_(0, segments, torch.arange(len(segments), device=last.device), "amax")
    places = torch.where(segments[scored - 1] == segments[scored], scored - 1, last[3 * pair + 1])
    return inputs, places, labels[scored], side * pairs + pair


def _folded(tokens: dict[str, torch.Tensor], bounds: np.ndarray) -> dict[str, torch.Tensor]:
    """A flat batch's sequences in several short rows, since a mask over one long row costs its square."""
    sizes = np.diff(bounds)
    groups, width = arrange(sizes.tolist(), None)
    places = torch.from_numpy(spread(beginnings(groups, sizes, width), sizes)).to(tokens["input_ids"].device)
    return {
        key: tokens[key].new_full((len(groups) * width,), padding).index_copy(0, places, tokens[key][0]).view(-1, width)
        for key, padding in _TOKEN_KEYS.items()
    }


def _stand_in(empty: Any) -> dict[str, Any]:
    """Two tokens whose score is thrown away, so that a rank with an empty batch makes the calls that the others do."""
    tokens = {"input_ids": [0, 0], "labels": [IGNORE, 0], "attention_mask": [1, 1], "position_ids": [0, 1]}
    batch: dict[str, Any] = {key: torch.tensor([row]) for key, row in (tokens | {"segment_ids": [2, 2]}).items()}
    if "cu_seq_lens_q" in empty:
        bounds = torch.tensor([0, 2], dtype=torch.int32)
        batch |= dict(zip(_FLASH_KEYS, (bounds, bounds, 2, 2), strict=True))
    return batch | {"row_id": [0]}


def _logits_at(model: Any, inputs: Mapping[str, Any], places: torch.Tensor) -> torch.Tensor:
    """`[n, vocabulary]`, from a head that sees no other position."""
    core, shape = unwrap(model), inputs["input_ids"].shape
    head = core.get_output_embeddings()
    if head is None:
        raise SettingsError(f"{type(core).__name__} has no language head. Load it with AutoModelForCausalLM.")
    select = _Select(places, shape)
    with head.register_forward_pre_hook(select):
        logits = model(**{**inputs, "use_cache": False})[0]
    if select.done:
        return logits.squeeze(0)
    if logits.shape[:2] != shape:
        raise SettingsError("This model adds tokens of its own, as in prompt tuning, so responses cannot be scored.")
    return logits.flatten(0, 1)[places.to(logits.device)]  # it used the head's weights without calling the head


class _Select:
    """A hook that narrows the head's input from `[rows, width, hidden]` to `[1, places, hidden]`."""

    def __init__(self, places: torch.Tensor, shape: torch.Size) -> None:
        self.places, self.shape, self.done = places, shape, False

    def __call__(self, head: Any, arguments: tuple[Any, ...]) -> Any:
        if not arguments or arguments[0].shape[:2] != self.shape:
            return None
        self.done, hidden = True, arguments[0]
        return hidden.flatten(0, 1).index_select(0, self.places.to(hidden.device))[None], *arguments[1:]


class _LogProbability(torch.autograd.Function):
    """`log_softmax(logits)[targets]` in float32, a few rows at a time. It keeps nothing as large as the logits."""

    @staticmethod
    def forward(ctx: Any, logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        scores = logits.new_empty(len(logits), dtype=torch.float32)
        for rows in _blocks(logits):
            scores[rows] = logits[rows].log_softmax(-1, dtype=torch.float32).gather(1, targets[rows, None])[:, 0]
        ctx.save_for_backward(logits, targets)
        return scores

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, outer: torch.Tensor) -> tuple[torch.Tensor, None]:
        logits, targets = ctx.saved_tensors
        gradient = torch.empty_like(logits)
        for rows in _blocks(logits):
            block = logits[rows].softmax(-1, dtype=torch.float32).mul_(-outer[rows, None])
            gradient[rows] = block.scatter_add_(1, targets[rows, None], outer[rows, None])
        return gradient, None


def _blocks(logits: torch.Tensor) -> list[slice]:
    step = max(1, _LOGITS_AT_ONCE.get(logits.device.type, 1 << 26) // logits.shape[1])
    return [slice(start, start + step) for start in range(0, len(logits), step)]
