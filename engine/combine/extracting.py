"""The public functions that make a LoRA of a chosen rank, from a fine-tune or from a larger LoRA."""

from tensorloupe.engine.combine.adapter import refuse_unused_alpha
from tensorloupe.engine.combine.decomposition import Decomposition
from tensorloupe.engine.combine.extraction import decompose_difference
from tensorloupe.engine.combine.lowering import decompose_adapter
from tensorloupe.engine.locate.arguments import AnyModel
from tensorloupe.engine.remap.remapped import Remapped


def decompose(
    model: AnyModel,
    tuned: AnyModel | None = None,
    *,
    most_rank: int = 64,
    alpha: float | None = None,
    root: str | None = None,
) -> Decomposition:
    """Take a change apart by rank, to see what each rank keeps before choosing one.

    Args:
        model: A base model, or else a LoRA whose rank is to be lowered.
        tuned: For a base model, its fine-tune.
        most_rank: For a fine-tune, the highest rank to work out. A LoRA's is its own.
        alpha: The alpha of a LoRA that does not state its own.
        root: The set of weights to take from both models, if they have several.

    Returns:
        The decomposition, with its `shares()`, what is `left_out`, and the `adapter(rank)` to export.
    """
    if tuned is None:
        return decompose_adapter(model, alpha)
    refuse_unused_alpha([], alpha)
    return decompose_difference(model, tuned, most_rank, root)


def extract(model: AnyModel, tuned: AnyModel | None = None, *, rank: int, for_folder: bool = False) -> Remapped:
    """Return a LoRA of this rank, from a base and its fine-tune or from a larger LoRA. See `decompose`.

    With `for_folder`, a lone denoiser's LoRA has PEFT's names and config, and not those of a diffusers pipeline.
    """
    return decompose(model, tuned, most_rank=rank).adapter(rank, for_folder=for_folder)
