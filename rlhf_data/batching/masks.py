"""The attention mask that keeps a packed or flat batch's responses apart, and the models that would honour it."""

import inspect
import sys
import warnings
import weakref
from collections.abc import Callable
from typing import Any

import torch

from rlhf_data.batching.padded import SIDES
from rlhf_data.core.errors import SettingsError

_MASKED_BACK_ENDS = ("sdpa", "eager", "flex_attention")
_probed: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()  # model -> the back end that passed


def attention_mask(model: Any, batch: Any) -> Any:
    """What to pass to a transformers model as `attention_mask`, beside the batch's `input_ids` and `position_ids`.

    | Batch | Back end | Result |
    |---|---|---|
    | packed or flat | sdpa | bool `[rows, 1, width, width]` |
    | packed or flat | eager | the same, as 0 and the lowest number of the model's dtype |
    | packed or flat | flex_attention | a `BlockMask` |
    | flat | FlashAttention | None: pass the batch's `cu_seq_lens_*` and `max_length_*` |
    | padded | any | the batch's own, `[rows, width]`; for pairs the chosen above the rejected |

    A model that mixes full and sliding layers gets a dict of two masks, once a sequence outgrows the window.
    Raises `SettingsError` if the model or its back end would let a response see what is not its own.
    """
    core = unwrap(model)
    if "segment_ids" not in batch:
        return stacked(batch, "attention_mask").to(core.device)
    config = core.config.get_text_config()
    back_end = config._attn_implementation
    _check_architecture(core, config)
    if is_flash(core) and "cu_seq_lens_q" in batch:
        return None
    if back_end not in _MASKED_BACK_ENDS:
        raise SettingsError(
            f"The attention back end {back_end!r} would ignore the mask that keeps responses apart. Load the model "
            'with attn_implementation="sdpa" or "flex_attention", or use layout="flat" with FlashAttention.'
        )
    segments, positions = (batch[key].to(core.device) for key in ("segment_ids", "position_ids"))
    if _probed.get(model) != back_end:
        torch.compiler.disable(_probe)(model, core, back_end)
        _probed[model] = back_end

    def mask(window: int | None) -> Any:
        return _materialise(_rule(segments, positions, window), segments, back_end, core.dtype)

    window, chunk = getattr(config, "sliding_window", None), getattr(config, "attention_chunk_size", None)
    longest = int(positions.max()) + 1 if (window or chunk) and positions.numel() else 0
    if chunk and longest > chunk:
        raise _unfit(core, f"attends in chunks of {chunk:,} tokens, and a sequence here has {longest:,}")
    layers = set(getattr(config, "layer_types", None) or ())
    if not window or longest <= window or layers == {"full_attention"}:
        return mask(None)
    homes = {sys.modules.get(type(module).__module__) for module in core.modules()}
    if not any(hasattr(home, "create_sliding_window_causal_mask") for home in homes):
        raise _unfit(core, f"has a window of {window:,} tokens that it applies in a way of its own")
    if len(layers) > 1:
        return {"full_attention": mask(None), "sliding_attention": mask(window)}
    return mask(window)


def unwrap(model: Any) -> Any:
    """The transformers model inside DDP, FSDP, `torch.compile`, PEFT or any other module."""
    from transformers import PreTrainedModel

    modules = model.modules() if isinstance(model, torch.nn.Module) else ()
    for module in modules:
        if isinstance(module, PreTrainedModel):
            return module
    raise SettingsError(f"Expected a transformers model, or a module that wraps one, not {type(model).__name__}.")


def is_flash(core: Any) -> bool:
    back_end = core.config.get_text_config()._attn_implementation or ""
    return "flash" in back_end and not back_end.startswith("paged")


def stacked(batch: Any, key: str) -> torch.Tensor:
    """A key of a padded batch, `[rows, width]`. Of pairs, all chosen sides and then all rejected ones."""
    if key in batch:
        return batch[key]
    if f"chosen_{key}" in batch:
        return torch.cat([batch[f"{side}_{key}"] for side in SIDES])
    if "chosen" in batch and key in batch["chosen"]:
        return torch.cat([batch[side][key] for side in SIDES])
    raise SettingsError(f'This batch has no {key}. Open the data with kind="dpo", "sft" or "unpaired".')


def _rule(segments: torch.Tensor, positions: torch.Tensor, window: int | None) -> Callable[..., torch.Tensor]:
    """Whether a query sees a key, by their indices, in FlexAttention's form.

    Padding sees earlier padding, since a query that sees nothing gives NaN on some kernels.
    """
    prompts = torch.where(segments > 0, segments - (segments - 1) % 3, 0)

    def sees(row: Any, head: Any, query: Any, key: Any) -> torch.Tensor:
        theirs = segments[row, key]
        seen = ((theirs == segments[row, query]) | (theirs == prompts[row, query])) & (key <= query)
        return seen if window is None else seen & (positions[row, query] - positions[row, key] < window)

    return sees


def _materialise(sees: Callable[..., torch.Tensor], segments: torch.Tensor, back_end: str, dtype: torch.dtype) -> Any:
    (rows, width), device = segments.shape, segments.device
    if back_end == "flex_attention":
        from torch.nn.attention.flex_attention import create_block_mask

        return create_block_mask(sees, rows, None, width, width, device=device)
    columns = torch.arange(width, device=device)
    seen = sees(torch.arange(rows, device=device)[:, None, None, None], None, columns[:, None], columns)
    if back_end == "sdpa":
        return seen
    # Eager attention adds the mask to its scores, so a boolean one would hide nothing.
    return torch.zeros_like(seen, dtype=dtype).masked_fill_(~seen, torch.finfo(dtype).min)


def _unfit(core: Any, cause: str) -> SettingsError:
    return SettingsError(f'{type(core).__name__} {cause}, so a mask cannot be trusted. Use layout="padded".')


def _check_architecture(core: Any, config: Any) -> None:
    layers = set(getattr(config, "layer_types", None) or ())
    if layers - {"full_attention", "sliding_attention", "chunked_attention"}:
        raise _unfit(core, "has layers that take no attention mask")
    if config.is_encoder_decoder or not getattr(config, "is_causal", True):
        raise _unfit(core, "is not a causal model")
    if not core._supports_attention_backend:
        raise _unfit(core, "does not declare that it uses transformers' attention back ends")
    forwards = (type(core).forward, type(core.base_model).forward)
    if not any("position_ids" in inspect.signature(forward).parameters for forward in forwards):
        raise _unfit(core, "takes no position_ids")


@torch.no_grad()
def _probe(model: Any, core: Any, back_end: str) -> None:
    """Try the model as it is wrapped and patched. Only outputs of one shape are compared, so rounding is alike."""
    ids = torch.tensor([[3, 4, 5, 6, 7, 8], [3, 4, 9, 9, 7, 8], [9, 9, 5, 6, 7, 8]], device=core.device)
    rows = ([1, 1, 2, 2, 3, 3], [0, 1, 2, 3, 2, 3], [0, 1, 2, 3, 4, 5])
    segments, positions, counted = (ids.new_tensor([row] * 3) for row in rows)
    mask = _materialise(_rule(segments, positions, None), segments, back_end, core.dtype)

    def last(**inputs: Any) -> torch.Tensor:
        # Compiled, this odd shape would cost a compilation and make the real one's dynamic.
        with torch.compiler.set_stance("force_eager"), warnings.catch_warnings(action="ignore"):
            return model(input_ids=ids, use_cache=False, **inputs)[0][:, -1].float()

    training = [module for module in model.modules() if module.training]
    try:
        for module in training:
            module.training = False  # no dropout
        plain, other_response, other_prompt = last(attention_mask=mask, position_ids=positions)
        unmasked = torch.ones_like(ids)
        renumbered = last(attention_mask=unmasked, position_ids=counted) - last(attention_mask=unmasked)
    finally:
        torch.clear_autocast_cache()  # or weights cast without a gradient would serve the next forward pass
        for module in training:
            module.training = True
    noise = 0.05 * (plain - other_prompt).norm() + 1e-6 * plain.norm()
    if (plain - other_response).norm() > noise:
        raise _unfit(core, "let one response see the other in a trial")
    if renumbered[0].norm() > noise:
        raise _unfit(core, "does not count positions from 0")
