"""What a checkpoint is, and the evidence. Names and shapes decide; key order, dtype and file name never do."""

from collections.abc import Iterator

from msgspec import Struct, structs

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.locate.arguments import AnyModel, as_checkpoint
from tensorloupe.engine.probes import adapters, metadata_claims, signatures
from tensorloupe.engine.probes.adapters import AdapterModule
from tensorloupe.engine.probes.markers import MarkerMatch, NameIndex, Shape
from tensorloupe.engine.probes.signatures import FactRule, Kind, Signature
from tensorloupe.engine.weights import quantisation

ALGORITHM_TITLES = {"lora": "LoRA", "locon": "LoCon", "dora": "DoRA", "loha": "LoHa", "lokr": "LoKr", "ia3": "IA³"}
ALGORITHM_TITLES |= {"oft": "OFT", "diff": "Full-difference adapter"}


_UNNAMED = ("Unknown model", "Diffusion model")


class Evidence(Struct, frozen=True):
    tensor: str
    shape: Shape
    shows: str


class Identity(Struct, frozen=True):
    kind: Kind = "unknown"
    family: str | None = None  # for an adapter, its base
    candidates: tuple[str, ...] = ()  # every family that the shapes allow
    title: str = "Unknown model"
    traits: tuple[str, ...] = ()
    algorithm: str | None = None
    rank: int | None = None  # this and alpha: None if the modules differ
    alpha: float | None = None
    token_vector_length: int | None = None
    facts: dict[str, int] = {}
    evidence: tuple[Evidence, ...] = ()
    conflicts: tuple[str, ...] = ()  # what the metadata claims against the shapes


def identify(checkpoint: AnyModel) -> Identity:
    checkpoint = as_checkpoint(checkpoint)
    tensors = _model_tensors(checkpoint)
    index = NameIndex(_unpacked_shapes(checkpoint, tensors))
    if modules := _modules(checkpoint, tensors, index):
        identity = _adapter(modules)
    else:
        identity = _described(list(_matching("models", index)), index)
    traits = list(identity.traits)
    if identity.kind == "main":
        traits += [bundle.title for bundle in signatures.group("bundles") if bundle.evidence(index)]
        traits += (
            ["v-prediction"]
            if metadata_claims.says_v_prediction(checkpoint.metadata) and "v-prediction" not in traits
            else []
        )
    stated = metadata_claims.stated_family(checkpoint)
    if stated in identity.candidates:
        identity = structs.replace(identity, family=stated)
    elif stated not in identity.title.lower() and identity.kind == "language-model" and len(identity.candidates) != 1:
        traits.append(f"stated to be {stated}")
    evidence = tuple(each for each in identity.evidence if each.tensor in checkpoint.tensors)
    conflicts = metadata_claims.conflicts(checkpoint.metadata, identity.candidates, identity.rank)
    return structs.replace(
        identity, traits=tuple(traits), evidence=evidence or identity.evidence, conflicts=tuple(conflicts)
    )


def _unpacked_shapes(checkpoint: Checkpoint, tensors: list[Tensor]) -> dict[str, Shape]:
    """A packed weight's stored shape says nothing of its widths, so the layer's real one stands in for it."""
    shapes = {tensor.name: tensor.shape for tensor in tensors}
    for group in quantisation.find_groups(checkpoint.tensors):
        shapes[group.weight.name.replace(".qweight", ".weight").replace(".weight_packed", ".weight")] = group.shape
    return shapes


def adapter_modules(checkpoint: Checkpoint) -> list[AdapterModule]:
    """Empty for anything that is not an adapter."""
    tensors = _model_tensors(checkpoint)
    return _modules(checkpoint, tensors, NameIndex({tensor.name: tensor.shape for tensor in tensors}))


def _model_tensors(checkpoint: Checkpoint) -> list[Tensor]:
    return [tensor for tensor in checkpoint.tensors.values() if tensor.role != "optimiser"]


def _modules(checkpoint: Checkpoint, tensors: list[Tensor], index: NameIndex) -> list[AdapterModule]:
    if not any(hint in index.outline for hint in adapters.HINTS):
        return []
    modules = adapters.find_modules(tensors, checkpoint)
    # A merged model may keep stray adapter keys, and an IP-Adapter may bring LoRA pairs along.
    adapted = {part.name for module in modules for role, part in module.parts.items() if role != "weight"}
    others = sum(len(tensor.shape) > 1 and tensor.name not in adapted for tensor in tensors)
    return modules if others < max(len(modules), 4) and ".to.k.ip." not in index.outline else []


def _adapter(modules: list[AdapterModule]) -> Identity:
    algorithm = adapters.algorithm_of(modules)
    title = ALGORITHM_TITLES[algorithm]
    index = NameIndex({module.name: _visible_shape(module) for module in modules})
    base = _described(list(_matching("bases", index)), index)
    first_part = {
        module.name: min(module.parts.values(), key=lambda t: (len(t.shape) < 2, t.name)) for module in modules
    }
    typical = next((module for module in modules if module.algorithm == algorithm), modules[0])
    shown = [(typical.name, title), *((evidence.tensor, evidence.shows) for evidence in base.evidence)]
    return structs.replace(
        base,
        kind="adapter",
        title=f"{title} for {base.title}" if base.title not in _UNNAMED else f"{title} for an unknown base",
        algorithm=algorithm,
        rank=adapters.shared(module.rank for module in modules),
        alpha=adapters.shared(module.alpha for module in modules),
        facts={"modules": len(modules)},
        evidence=tuple(Evidence(first_part[name].name, first_part[name].shape, shows) for name, shows in shown),
    )


def _visible_shape(module: AdapterModule) -> Shape:
    """LoHa and LoKr store a 1×1 convolution as they do a linear layer, so for SD's projections the rank is open."""
    flattened = module.algorithm in ("loha", "lokr") and len(module.target) == 2
    return (*module.target, 0) if flattened and module.name.endswith(("proj_in", "proj_out")) else module.target


def _matching(group: str, index: NameIndex, depth: int = 0) -> Iterator[tuple[Signature, list[MarkerMatch]]]:
    """The first signature of a group that fits, and those that it leads on to."""
    for signature in signatures.group(group):
        if (evidence := signature.evidence(index)) is not None:
            yield signature, evidence
            if signature.then and depth < 8:
                yield from _matching(signature.then, index, depth + 1)
            return


def _described(chain: list[tuple[Signature, list[MarkerMatch]]], index: NameIndex) -> Identity:
    if not chain:
        return Identity()
    facts: dict[str, int] = {}
    traits: list[str] = []
    evidence: dict[str, Evidence] = {}
    title = "{}"  # where each signature leaves room for the next one's
    for signature, matches in chain:
        for name, fact in signature.facts.items():
            if value := fact.read(index, facts) if isinstance(fact, FactRule) else fact:
                facts[name] = value
        traits += [trait for trait, need in signature.traits.items() if signatures.met(need, index)]
        variants = (name for name, needs in signature.variants.items() if signatures.all_met(needs, index) is not None)
        own = next(variants, signature.title)
        for name, value in facts.items():
            own = own.replace(f"{{{name}}}", str(value))
        title = title.replace("{}", own or "{}")
        shows = own.replace(" for {}", "") or "the architecture"
        evidence |= {match.name: Evidence(match.name, match.shape, shows) for match in matches}
    family = next((signature.family for signature, _ in reversed(chain) if signature.family), [])
    return Identity(
        kind=next((signature.kind for signature, _ in chain if signature.kind), "unknown"),
        family=family[0] if family else None,
        candidates=tuple(family),
        title=title.replace(" for {}", "").replace("{}", "Diffusion model"),
        traits=tuple(traits),
        token_vector_length=facts.pop("token_vector_length", None),
        facts=facts,
        evidence=tuple(evidence.values()),
    )
