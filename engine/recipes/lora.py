"""The factor that a LoRA module's `B @ A` is multiplied by, wherever its dialect keeps it."""

import math

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.probes import peft


def lora_scale(checkpoint: Checkpoint, module: str, rank: int) -> float:
    """Return a module's `alpha / rank`, or `alpha / sqrt(rank)` for rsLoRA. Alpha is the rank unless it is stated."""
    if stored := checkpoint.tensors.get(f"{module}.alpha"):  # kohya's files keep it in a tensor.
        if stored.count != 1:
            raise ValueError(f"{stored.name} is not one number")
        alpha, stabilised = stored.item(), False
    else:
        stated = peft.stated_alpha(checkpoint, module)
        if not stated and module.startswith(peft.PREFIX):
            raise ValueError("PEFT keeps alpha in adapter_config.json. Put that file beside the weights")
        given, stabilised = stated or (None, False)
        alpha = rank if given is None else given
    if not math.isfinite(alpha):
        raise ValueError(f"the alpha of {module} is {alpha}")
    return alpha / (math.sqrt(rank) if stabilised else rank)
