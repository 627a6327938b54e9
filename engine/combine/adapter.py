"""An adapter as the list of changes that it makes to its base. Every one of its tensors is accounted for."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from msgspec import structs

from tensorloupe.engine.combine import dialects, updates
from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.probes import adapters, peft
from tensorloupe.engine.probes.adapters import AdapterModule
from tensorloupe.engine.probes.identifying import adapter_modules
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import Option, TensorloupeError

C = TypeVar("C", bound=Checkpoint)

_COMPONENT = re.compile(r"unet|transformer|text_encoder|diffusion_model")
_ADDED = re.compile(r"(.+)\.(diff_b|b_norm|w_norm|lora_B(?:\.[^.]+)?\.bias)")
_SAVED_WRAPPER = re.compile(r"\.(base_layer|token_adapter|modules_to_save\.[^.]+)(?=\.)")
_TRAINED_TOKENS = re.compile(r"(.+?)(?:\.token_adapter)?\.trainable_tokens_delta(?:\.[^.]+)?")
_MOVES_THE_BASE = ("pissa", "olora", "corda", "astra", "loftq", "lora_ga")
_KNOWN_TYPES = ("LORA", "LOHA", "LOKR", "IA3", "TRAINABLE_TOKENS")
_UNKNOWN_VARIANTS = {
    "alora_invocation_tokens": "it acts only after its invocation tokens",
    "layer_replication": "it repeats layers of its base",
    "use_qalora": "it pools its inputs",
    "arrow_config": "it routes among several LoRAs",
    "use_bdlora": "its factors are block-diagonal",
    "kasa_config": "it truncates its base's weights",
    "monteclora_config": "it samples its factors",
    "velora_config": "it is a VeLoRA",
}


@dataclass(frozen=True, eq=False)
class Change:
    """What an adapter does to one tensor of its base.

    Attributes:
        name: The module, as the adapter spells it.
        leaf: Which of that module's tensors is changed, such as `weight`.
        action: Whether an update is added, the rows or columns are multiplied by `parts["scales"]`, or the tensor is
            replaced by `parts["whole"]`.
        parts: The adapter's tensors. Those of an update go by their names in adapter-parts.toml.
        shape: The outputs and the inputs of the weight. A length that the parts do not show is 0.
        rank: The rank that alpha is divided by.
        is_scaled: Whether alpha applies.
        on_inputs: Whether the scales, or DoRA's magnitudes, are one for each input and not for each output.
        is_transposed: Whether the base stores the inputs along its first axis, as an embedding does.
        is_optional: Whether a base without this tensor is fine.
        tokens: The rows that are replaced, if not all are.
    """

    name: str
    leaf: str
    action: Literal["add", "multiply", "replace"]
    parts: Mapping[str, Tensor]
    shape: tuple[int, int]
    rank: int | None = None
    is_scaled: bool = False
    on_inputs: bool = False
    is_transposed: bool = False
    is_optional: bool = False
    tokens: tuple[int, ...] = ()

    @property
    def replaces_all(self) -> bool:
        return self.action == "replace" and not self.tokens

    @property
    def has_pefts_magnitude(self) -> bool:
        return "magnitude" in self.parts and "dora_scale" not in self.parts["magnitude"].name


@dataclass(frozen=True, eq=False)
class Adapter:
    """An adapter's changes. `faults` has the modules and tensors that cannot be baked, each with the reason."""

    checkpoint: Checkpoint
    changes: list[Change] = field(default_factory=list)
    faults: dict[str, str] = field(default_factory=dict)

    @property
    def config(self) -> Mapping[str, Any]:
        return self.checkpoint.config or {}


def is_adapter(checkpoint: Checkpoint) -> bool:
    """Return whether a checkpoint is an adapter, and not a whole model."""
    return "peft_type" in (checkpoint.config or {}) or bool(adapter_modules(checkpoint))


def is_whole_peft_model(checkpoint: Checkpoint) -> bool:
    """Return whether a checkpoint is a PeftModel's whole state dict, which has a base's weights and an adapter's."""
    return any(peft.PREFIX in name and ".base_layer." in name for name in jobs.paced(checkpoint.tensors))


def without_wrapper(checkpoint: C) -> C:
    """Return an adapter without what a trainer put before all of PEFT's names, such as `module.`."""
    wrapper, is_pefts, _ = next(iter(checkpoint.tensors), "").partition(peft.PREFIX)
    if not (is_pefts and wrapper.endswith(".")) or _COMPONENT.search(wrapper):
        return checkpoint
    if not all(name.startswith(wrapper + peft.PREFIX) for name in jobs.paced(checkpoint.tensors)):
        return checkpoint
    renamed = (tensor.named(name.removeprefix(wrapper)) for name, tensor in jobs.paced(checkpoint.tensors.items()))
    return structs.replace(checkpoint, tensors={tensor.name: tensor for tensor in renamed})


def read_adapter(checkpoint: Checkpoint) -> Adapter:
    """Return the changes that an adapter makes. No weight is read, and no alpha."""
    checkpoint = without_wrapper(checkpoint)
    adapter = Adapter(checkpoint)
    main = (checkpoint.tensors[name] for name in checkpoint.split_further_sets()[0])
    tensors = {each.name: each for each in main if not each.name.endswith(".alpha") or each.count > 1}
    modules = {module.name: module for module in adapters.find_modules(tensors.values(), checkpoint)}
    for module in jobs.paced(modules.values()):
        if changes := list(_changes_of(module, adapter.config)):
            adapter.changes.extend(changes)
        else:
            is_oft = module.algorithm == "oft"
            adapter.faults[module.name] = "is OFT, which cannot be baked" if is_oft else "has factors that do not match"
        for role, part in module.parts.items():
            if role != "diff_bias" and (role != "weight" or module.algorithm == "ia3"):
                tensors.pop(part.name, None)
    for name, tensor in jobs.paced(tensors.items()):
        if added := _ADDED.fullmatch(name):
            adapter.changes.append(_added_vector(added[1], added[2], tensor, modules.get(added[1])))
        elif trained := _TRAINED_TOKENS.fullmatch(name):
            if tokens := _trained_tokens(adapter.config, trained[1], updates.matrix_shape(tensor)[0]):
                whole = {"whole": tensor}
                adapter.changes.append(
                    Change(trained[1], "weight", "replace", whole, updates.matrix_shape(tensor), tokens=tokens)
                )
            else:
                adapter.faults[trained[1]] = "replaces tokens that its adapter_config.json does not list"
        elif ".original_module." not in name:  # PEFT's copy of what a saved module replaces.
            module_name, leaf = dialects.split_leaf(_SAVED_WRAPPER.sub("", name))
            adapter.changes.append(
                Change(module_name, leaf, "replace", {"whole": tensor}, updates.matrix_shape(tensor))
            )
    return adapter


def _changes_of(module: AdapterModule, config: Mapping[str, Any]) -> Iterator[Change]:
    """Yield a module's changes, or none if it cannot be baked."""
    parts = {role: part for role, part in module.parts.items() if role not in ("weight", "diff_bias")}
    if module.algorithm == "ia3":
        yield from _ia3_changes(module, config)
    elif module.algorithm != "oft" and (shape := updates.update_shape(parts)):
        down, magnitude = parts.get("down"), parts.get("magnitude")
        on_inputs = bool(magnitude and "dora_scale" in magnitude.name and magnitude.shape[:1] == (1,) and shape[0] > 1)
        if magnitude and (shape[1] % max(magnitude.count, 1) if on_inputs else magnitude.count != shape[0]):
            return
        is_embedding = bool(down and re.search(r"lora_embedding_A|(embed_tokens|wte)\.lora_a$", down.name))
        is_scaled = module.algorithm != "diff"
        yield Change(module.name, "weight", "add", parts, shape, module.rank, is_scaled, on_inputs, is_embedding)


def _ia3_changes(module: AdapterModule, config: Mapping[str, Any]) -> Iterator[Change]:
    scales = module.parts.get("ia3") or module.parts["weight"]
    on_inputs = not module.target[0]
    if "ia3" in module.parts and len(scales.shape) > 2:  # A convolution's have the same shape on either side.
        on_inputs = peft.is_feedforward(config, module.name)
    shape = (0, scales.count) if on_inputs else (scales.count, 0)
    yield Change(module.name, "weight", "multiply", {**module.parts, "scales": scales}, shape, on_inputs=on_inputs)
    if "ia3" in module.parts and not on_inputs:  # PEFT scales the layer's output, and LyCORIS only its weight.
        yield Change(module.name, "bias", "multiply", {"scales": scales}, shape, is_optional=True)


def _added_vector(name: str, suffix: str, tensor: Tensor, module: AdapterModule | None) -> Change:
    """Return the change of a bias or a norm. Alpha scales the bias of a LoRA's B."""
    rank = module.rank if module and suffix.startswith("lora_B") else None
    leaf = "weight" if suffix == "w_norm" else "bias"
    return Change(name, leaf, "add", {"diff": tensor}, updates.matrix_shape(tensor), rank, is_scaled=bool(rank))


def _trained_tokens(config: Mapping[str, Any], module: str, count: int) -> tuple[int, ...]:
    """Return the `count` tokens whose rows PEFT trained in a module, or none if the config does not list that many."""
    listed = config.get("trainable_token_indices") or config.get("token_indices")
    if isinstance(listed, Mapping):
        listed = next((tokens for name, tokens in listed.items() if module.endswith(name)), None)
    if not isinstance(listed, list) or len(listed) != count:
        return ()
    return tuple(listed) if all(type(token) is int and token >= 0 for token in listed) else ()


def require_understood(adapter: Adapter) -> None:
    """Refuse an adapter whose config says that it does more than, or other than, its tensors show."""
    config, where = adapter.config, adapter.checkpoint.path
    if str(start := config.get("init_lora_weights")).lower().startswith(_MOVES_THE_BASE):
        raise TensorloupeError(
            f"it was initialised with {start}, which changes the base's weights too, and it does not hold that change.",
            "Have PEFT save it as a plain LoRA. If the base is the changed one, set init_lora_weights to true in "
            "adapter_config.json.",
            where=where,
        )
    reasons = [reason for key, reason in _UNKNOWN_VARIANTS.items() if config.get(key)]
    if (kind := str(config.get("peft_type") or "LORA").upper()) not in _KNOWN_TYPES:
        reasons.append(f"it is of the type {kind}")
    if reasons:
        cause = f"its change to the weights cannot be worked out: {reasons[0]}."
        raise TensorloupeError(cause, "Load it with PEFT instead.", where=where)


def scale_of(adapter: Adapter, change: Change, unstated_alpha: float | None = None) -> float:
    """Return the factor of a change's update at full strength, which is usually alpha over the rank.

    Args:
        adapter: The adapter that makes the change.
        change: One of its changes.
        unstated_alpha: The alpha to use if the adapter states none.
    """
    if not change.is_scaled:
        return 1
    checkpoint = adapter.checkpoint
    rank = change.rank or peft.stated_rank(checkpoint, change.name)
    try:
        if "lora_parameters" in adapter.config:  # MLX states the factor itself.
            return _finite(adapter.config["lora_parameters"]["scale"])
        is_mlx = "down" in change.parts and re.search(r"(?<!\.weight)\.lora_a$", change.parts["down"].name)
        if not rank and not change.name.startswith(peft.PREFIX):
            return 1  # LyCORIS ignores alpha if both factors of a LoKr are whole.
        if rank:
            return _finite(peft.lora_scale(checkpoint, change.name, rank, unstated_alpha, is_required=bool(is_mlx)))
        cause = f"only its adapter_config.json has the rank of {change.name}."
        raise TensorloupeError(cause, "Put that file beside the weights.", where=checkpoint.path)
    except peft.AlphaUnknown as error:
        raise TensorloupeError(
            "its alpha is kept in adapter_config.json, which is not there.",
            "Put that file beside the weights, or give the alpha that it was trained with.",
            where=checkpoint.path,
            options=[Option("overrides", "alpha=N")],
        ) from error
    except (ValueError, TypeError, KeyError, OverflowError) as error:
        cause = f"the alpha of {change.name} is not a number."
        raise TensorloupeError(cause, "Give it as one, or mend its config.", where=checkpoint.path) from error


def refuse_unused_alpha(adapters: Sequence[Checkpoint], alpha: float | None) -> None:
    """Refuse an alpha that would be ignored, since no adapter takes it and it is not the one that they state."""
    if alpha is None:
        return
    agreements = []
    for adapter in map(read_adapter, adapters):
        for change in jobs.paced([change for change in adapter.changes if change.is_scaled]):
            scale = scale_of(adapter, change, 1)
            if scale != scale_of(adapter, change, 2):
                return
            agreements.append(scale * (change.rank or 0) == alpha)
    if not (agreements and all(agreements)):
        reason = "the adapter states its own" if agreements else "nothing here has one"
        remedy = "Leave it out. To make an adapter stronger or weaker, bake it at another strength."
        raise TensorloupeError(f"An alpha of {alpha} would be ignored: {reason}.", remedy)


def _finite(value: Any) -> float:
    if not math.isfinite(value):
        raise ValueError(value)
    return float(value)
