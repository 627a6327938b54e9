"""What a checkpoint is, and the evidence. Names and shapes decide; key order, dtype and file name never do."""

from msgspec import Struct, structs

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.locate.arguments import AnyModel, as_checkpoint
from tensorloupe.engine.probes import adapters, metadata_claims, signatures
from tensorloupe.engine.probes.adapters import AdapterModule
from tensorloupe.engine.probes.markers import MarkerMatch, NameIndex, Shape
from tensorloupe.engine.probes.signatures import FactRule, Kind, Signature

ALGORITHM_TITLES = {"lora": "LoRA", "locon": "LoCon", "dora": "DoRA", "loha": "LoHa", "lokr": "LoKr", "ia3": "IA³"}
ALGORITHM_TITLES |= {"oft": "OFT", "diff": "Full-difference adapter"}

_UNNAMED = ("Unknown model", "Diffusion model")  # These titles name no particular model.
_LONGEST_CHAIN = 9  # A user's signatures could lead to each other in a circle.

# The signatures that fit, from the most general on, each with the tensors that show it.
Chain = list[tuple[Signature, list[MarkerMatch]]]


class Evidence(Struct, frozen=True):
    """A tensor whose name and shape show something about the model."""

    tensor: str
    shape: Shape
    shows: str


class Identity(Struct, frozen=True):
    """What a model is. docs/identity.md lists the values of the fields.

    Attributes:
        family: The likeliest family. For an adapter, it is that of its base.
        candidates: Every family that the shapes allow.
        traits: Words that follow the title, such as `v-prediction`.
        rank: An adapter's rank, or None if its modules differ.
        alpha: Its alpha, or None if its modules differ or it is not stored.
        facts: Numbers read from the shapes, such as the number of layers.
        conflicts: What the metadata claims against the shapes.
    """

    kind: Kind = "unknown"
    family: str | None = None
    candidates: tuple[str, ...] = ()
    title: str = "Unknown model"
    traits: tuple[str, ...] = ()
    algorithm: str | None = None
    rank: int | None = None
    alpha: float | None = None
    token_vector_length: int | None = None
    facts: dict[str, int] = {}
    evidence: tuple[Evidence, ...] = ()
    conflicts: tuple[str, ...] = ()


def identify(checkpoint: AnyModel) -> Identity:
    """Tell what a model is from its tensors' names and shapes.

    Args:
        checkpoint: The model, or its path.

    Returns:
        Its identity, whose kind is `unknown` if no signature fits.

    Raises:
        TensorloupeError: One of the user's signatures has a mistake.
    """
    checkpoint = as_checkpoint(checkpoint)
    tensors = _model_tensors(checkpoint)
    index = NameIndex({tensor.name: tensor.shape for tensor in tensors})
    modules = _modules(checkpoint, tensors, index)
    identity = _adapter_identity(modules) if modules else _identity_from("models", index)
    traits = list(identity.traits)
    if identity.kind == "main":
        traits += [bundle.title for bundle in signatures.group("bundles") if bundle.evidence(index)]
        if metadata_claims.says_v_prediction(checkpoint.metadata) and "v-prediction" not in traits:
            traits.append("v-prediction")
    stated = metadata_claims.stated_family(checkpoint)
    if stated in identity.candidates:
        identity = structs.replace(identity, family=stated)
    elif stated not in identity.title.lower() and identity.kind == "language-model" and len(identity.candidates) != 1:
        traits.append(f"stated to be {stated}")
    conflicts = metadata_claims.conflicts(checkpoint.metadata, identity.candidates, identity.rank)
    return structs.replace(identity, traits=tuple(traits), conflicts=tuple(conflicts))


def adapter_modules(checkpoint: Checkpoint) -> list[AdapterModule]:
    """Return an adapter's modules, or none if the checkpoint is not an adapter."""
    tensors = _model_tensors(checkpoint)
    return _modules(checkpoint, tensors, NameIndex({tensor.name: tensor.shape for tensor in tensors}))


def _model_tensors(checkpoint: Checkpoint) -> list[Tensor]:
    return [tensor for tensor in checkpoint.weights.values() if tensor.role != "optimiser"]


def _modules(checkpoint: Checkpoint, tensors: list[Tensor], index: NameIndex) -> list[AdapterModule]:
    """Return the modules among some tensors, or none unless they make up nearly the whole model."""
    if not any(hint in index.outline for hint in adapters.HINTS):
        return []
    modules = adapters.find_modules(tensors, checkpoint)
    # A merged model may keep stray adapter keys, and an IP-Adapter may bring LoRA pairs along.
    adapted = {part.name for module in modules for role, part in module.parts.items() if role != "weight"}
    others = sum(len(tensor.shape) > 1 and tensor.name not in adapted for tensor in tensors)
    return modules if others < max(len(modules), 4) and ".to.k.ip." not in index.outline else []


def _adapter_identity(modules: list[AdapterModule]) -> Identity:
    """Return an adapter's identity. Its base is told from the shapes of the weights that it adapts."""
    algorithm = adapters.algorithm_of(modules)
    title = ALGORITHM_TITLES[algorithm]
    base = _identity_from("bases", NameIndex({module.name: _visible_shape(module) for module in modules}))
    by_name = {module.name: module for module in modules}
    typical = next((module for module in modules if module.algorithm == algorithm), modules[0])
    evidence = [_module_evidence(typical, title)]
    evidence += [_module_evidence(by_name[of_base.tensor], of_base.shows) for of_base in base.evidence]
    return structs.replace(
        base,
        kind="adapter",
        title=f"{title} for an unknown base" if base.title in _UNNAMED else f"{title} for {base.title}",
        algorithm=algorithm,
        rank=adapters.shared(module.rank for module in modules),
        alpha=adapters.shared(module.alpha for module in modules),
        facts={"modules": len(modules)},
        evidence=tuple(evidence),
    )


def _module_evidence(module: AdapterModule, shows: str) -> Evidence:
    """Return evidence that cites one of a module's tensors, and a matrix if it has any."""
    cited = min(module.parts.values(), key=lambda tensor: (len(tensor.shape) < 2, tensor.name))
    return Evidence(cited.name, cited.shape, shows)


def _visible_shape(module: AdapterModule) -> Shape:
    """Return the shape of a module's base weight, as far as the module shows it.

    LoHa and LoKr store a 1×1 convolution as they do a linear layer, so SD's projections may have more axes.
    """
    flattened = module.algorithm in ("loha", "lokr") and len(module.target) == 2
    return (*module.target, 0) if flattened and module.name.endswith(("proj_in", "proj_out")) else module.target


def _chain(first_group: str, index: NameIndex) -> Chain:
    """Return the first signature of a group that fits, then the first of the group that it leads to, and so on."""
    chain: Chain = []
    group: str | None = first_group
    while group and len(chain) < _LONGEST_CHAIN:
        candidates, group = signatures.group(group), None
        for signature in candidates:
            if (matches := signature.evidence(index)) is not None:
                chain.append((signature, matches))
                group = signature.then
                break
    return chain


def _identity_from(group: str, index: NameIndex) -> Identity:
    """Return the identity that a group of signatures, and those that it leads to, give to some names and shapes."""
    chain = _chain(group, index)
    if not chain:
        return Identity()
    facts: dict[str, int] = {}
    traits: list[str] = []
    evidence: dict[str, Evidence] = {}
    title = "{}"  # A signature's title has `{}` where the next one's goes.
    for signature, matches in chain:
        for name, rule in signature.facts.items():
            value = rule.read(index, facts) if isinstance(rule, FactRule) else rule
            if value:
                facts[name] = value
        traits += [trait for trait, need in signature.traits.items() if signatures.met(need, index)]
        title_part = signature.title_for(index, facts)
        title = title.replace("{}", title_part or "{}")
        shows = title_part.replace(" for {}", "") or "the architecture"
        evidence |= {match.name: Evidence(match.name, match.shape, shows) for match in matches}
    families = next((signature.family for signature, _ in reversed(chain) if signature.family), [])
    return Identity(
        kind=next((signature.kind for signature, _ in chain if signature.kind), "unknown"),
        family=families[0] if families else None,
        candidates=tuple(families),
        title=title.replace(" for {}", "").replace("{}", "Diffusion model"),
        traits=tuple(traits),
        token_vector_length=facts.pop("token_vector_length", None),
        facts=facts,
        evidence=tuple(evidence.values()),
    )
