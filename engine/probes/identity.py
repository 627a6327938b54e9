"""What a checkpoint is, and the evidence. Names and shapes decide; key order, dtype and file name never do."""

from typing import cast

from msgspec import Struct, structs

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.locate.arguments import AnyModel, as_checkpoint
from tensorloupe.engine.probes import adapters, description, metadata_claims, signatures
from tensorloupe.engine.probes.adapters import AdapterModule
from tensorloupe.engine.probes.catalogue import bases, claims, differences, naming, well_known
from tensorloupe.engine.probes.catalogue.naming import Naming
from tensorloupe.engine.probes.catalogue.outline import Outline
from tensorloupe.engine.probes.catalogue.weights import outline_of
from tensorloupe.engine.probes.labels import labels_of
from tensorloupe.engine.probes.markers import MarkerMatch, NameIndex, Shape
from tensorloupe.engine.probes.signatures import FactRule, Kind, Signature

ALGORITHM_TITLES = {"lora": "LoRA", "locon": "LoCon", "dora": "DoRA", "loha": "LoHa", "lokr": "LoKr", "ia3": "IA³"}
ALGORITHM_TITLES |= {"oft": "OFT", "diff": "Full-difference adapter"}

_OPEN = "{}"  # A signature's title has this where the next one's goes, or else the catalogue's.
_DIFFUSION_KINDS = ("main", "vae", "controlnet", "t2i-adapter", "ip-adapter")
_KIND_TITLES = {"main": "Diffusion model", "language-model": "Language model", "text-encoder": "Text encoder"}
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
        architectures: Those of the catalogue that fit exactly, likeliest first. For an adapter, they are its bases.
        resembles: The nearest others.
        contains: The known parts of a model that nothing fits, in words.
        classes: The likeliest architecture's classes that have these tensors, or its models of this size.
        prefix: What stands before that class's own names, such as `module.`.
        has_other_head: Whether it lacks that class's head, or has one of its own.
        base_model: The model that an adapter says it was trained on.
        labels: The names of the classes that it tells apart, where the file or its config has them.
        traits: Words that follow the title, such as `v-prediction`.
        rank: An adapter's rank, or None if its modules differ.
        alpha: Its alpha, or None if its modules differ or it is not stored.
        facts: Numbers read from the shapes, such as the number of layers.
        conflicts: What the metadata or the config claims against the shapes.
    """

    kind: Kind = "unknown"
    family: str | None = None
    candidates: tuple[str, ...] = ()
    architectures: tuple[str, ...] = ()
    resembles: tuple[str, ...] = ()
    contains: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    prefix: str = ""
    has_other_head: bool = False
    base_model: str | None = None
    labels: tuple[str, ...] = ()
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
        Its identity, whose kind is `unknown` if nothing fits.

    Raises:
        TensorloupeError: One of the user's signatures has a mistake.
    """
    checkpoint = as_checkpoint(checkpoint)
    tensors = _model_tensors(checkpoint)
    if checkpoint.tensors and not tensors:
        return Identity("optimiser", title=description.of_optimiser(checkpoint.tensors))
    index = NameIndex({tensor.name: tensor.shape for tensor in tensors})
    modules = _modules(checkpoint, tensors, index)
    identity = _adapter_identity(modules, checkpoint) if modules else _model_identity(checkpoint, index)
    traits = list(identity.traits)
    if identity.kind == "main":
        traits += [bundle.title for bundle in signatures.group("bundles") if bundle.evidence(index)]
        if metadata_claims.says_v_prediction(checkpoint.metadata) and "v-prediction" not in traits:
            traits.append("v-prediction")
    conflicts = identity.conflicts or metadata_claims.conflicts(checkpoint.metadata, identity.candidates, identity.rank)
    return structs.replace(identity, traits=tuple(traits), conflicts=tuple(conflicts), labels=labels_of(checkpoint))


def _model_identity(checkpoint: Checkpoint, index: NameIndex) -> Identity:
    """Return a whole model's identity: by the user's signatures, else the catalogue, else our own signatures."""
    outline, claim = outline_of(checkpoint, index), claims.claim_of(checkpoint)
    found = naming.name_model(outline, index, claim)
    chain = _chain("models", index, found.fits[0].name if found.fits else None)
    identity = _identity_from(chain, index)
    if found.fits:
        identity = _fitting(identity, chain, found, outline)
        if claim and not claim.name and not claim.is_of(found.fits[0]) and identity.kind not in _DIFFUSION_KINDS:
            identity = structs.replace(identity, traits=(*identity.traits, f"stated to be {claim.word}"))
    elif identity.title == _OPEN:
        found = naming.compare_model(outline, index, claim)
        identity = _unfitting(identity, found, index, claim)
    else:
        # A signature sees only its markers, so it does not notice what has been added to each layer.
        changed = [fit for fit in found.near[:1] if fit.extra_inside and fit.architecture.kind == identity.kind]
        added = [phrase for fit in changed for phrase in differences.differences(fit)]
        identity = structs.replace(identity, title=_closed(identity.title), traits=(*identity.traits, *added))
    return structs.replace(
        identity,
        architectures=tuple(fit.name for fit in found.fits),
        resembles=tuple(dict.fromkeys(fit.name for fit in found.near or found.parts)),
        contains=found.contains,
        conflicts=(found.conflict,) if found.conflict else (),
    )


def _fitting(signed: Identity, chain: Chain, found: Naming, outline: Outline) -> Identity:
    """Return the identity of a model that the catalogue names. A signature that agrees may say more."""
    first = found.fits[0]
    families = well_known.families_of(fit.name for fit in found.fits)
    is_diffusers = first.name.startswith("diffusers/")
    # A diffusion model's class does not tell its family, which only the signatures read from its widths.
    agrees = not set(signed.candidates).isdisjoint(families) if is_diffusers else bool(signed.candidates)
    if any(signature.is_the_users for signature, _ in chain) or (agrees and signed.kind in _DIFFUSION_KINDS):
        identity = structs.replace(signed, title=found.title if signed.title == _OPEN else _closed(signed.title))
    else:
        is_refined = any(signature.refines for signature, _ in chain)
        is_of_a_family = bool(families) and not is_diffusers and signed.kind not in ("unknown", *_DIFFUSION_KINDS)
        kind = signed.kind if is_of_a_family else cast(Kind, first.architecture.kind)
        families = () if is_diffusers and len(families) > 1 else families
        identity = structs.replace(
            signed if signed.kind == kind and not signed.candidates else Identity(kind=kind),
            title=signed.title if is_refined and signed.title != _OPEN else found.title,
            family=families[0] if families else None,
            candidates=families,
        )
        cited = map(outline.example, first.telling_patterns())
        evidence = tuple(Evidence(name, outline.shape_of(name), identity.title) for name in cited)
        identity = structs.replace(identity, evidence=evidence)
    return structs.replace(
        identity, classes=first.classes, prefix=first.prefix, has_other_head=first.head_differences > 0
    )


def _unfitting(signed: Identity, found: Naming, index: NameIndex, claim: claims.Claim | None) -> Identity:
    """Return the identity of a model that nothing names: what it resembles or contains, or a plain description."""
    if len(found.parts) > 1:  # A signature's sizes would be those of whichever part it met.
        signed = structs.replace(signed, facts={})
    kind = signed.kind
    if kind == "unknown" and (found.parts or found.near):
        kinds = {fit.architecture.kind for fit in found.parts or found.near[:1]}
        kind = cast(Kind, kinds.pop()) if len(kinds) == 1 else kind
    title = found.title or _KIND_TITLES.get(kind) or description.describe(index) or Identity().title
    stated = (f"stated to be {claim.word}",) if claim and not found.conflict else ()
    # GGUF's names are the converter's to choose, so there the header tells the family.
    families = (
        well_known.families_of([claim.name])
        if claim and claim.name and not claim.is_from_a_config
        else signed.candidates
    )
    family = families[0] if families else None
    return structs.replace(
        signed, kind=kind, title=title, traits=(*signed.traits, *stated), family=family, candidates=families
    )


def _closed(title: str) -> str:
    """Return a signature's title without the place for a further one."""
    return title.replace(f" for {_OPEN}", "").replace(_OPEN, "Diffusion model")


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


def _adapter_identity(modules: list[AdapterModule], checkpoint: Checkpoint) -> Identity:
    """Return an adapter's identity. Its base is told from the shapes of the weights that it adapts."""
    algorithm = adapters.algorithm_of(modules)
    title = ALGORITHM_TITLES[algorithm]
    base = _base_identity(modules, metadata_claims.stated_base(checkpoint))
    by_name = {module.name: module for module in modules}
    typical = next((module for module in modules if module.algorithm == algorithm), modules[0])
    evidence = [_module_evidence(typical, title)]
    evidence += [_module_evidence(by_name[of_base.tensor], of_base.shows) for of_base in base.evidence]
    return structs.replace(
        base,
        kind="adapter",
        title=f"{title} for {base.title}",
        algorithm=algorithm,
        rank=adapters.shared(module.rank for module in modules),
        alpha=adapters.shared(module.alpha for module in modules),
        facts={"modules": len(modules)},
        evidence=tuple(evidence),
    )


def _base_identity(modules: list[AdapterModule], stated: str | None) -> Identity:
    """Return what an adapter's modules show of its base. Signatures know the diffusion models in every dialect."""
    index = NameIndex({module.name: _visible_shape(module) for module in modules})
    chain = _chain("bases", index)
    base = structs.replace(_identity_from(chain, index), base_model=stated)
    is_settled = base.title != _OPEN and (len(chain) > 1 or any(signature.is_the_users for signature, _ in chain))
    names = [] if is_settled or base.token_vector_length else bases.bases_of(index.names, stated)
    if len(base.candidates) > 1 and base.candidates[0].startswith(
        "sd"
    ):  # A text encoder's adapter is for its pipeline.
        names = []
    if title := bases.title_of(names, stated):
        families = well_known.families_of(names[:1] if bases.named_in(stated, names) else names)
        families = () if names[0].startswith("diffusers/") else families
        family = families[0] if families else None
        base = structs.replace(base, title=title, family=family, candidates=families)
    title = "an unknown base" if base.title == _OPEN else _closed(base.title)
    return structs.replace(base, title=title, architectures=tuple(names))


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


def _chain(first_group: str, index: NameIndex, architecture: str | None = None) -> Chain:
    """Return the first signature of a group that fits, then the first of the group that it leads to, and so on."""
    chain: Chain = []
    group: str | None = first_group
    while group and len(chain) < _LONGEST_CHAIN:
        candidates, group = signatures.group(group), None
        for signature in candidates:
            applies = not signature.refines or architecture in signature.refines
            if applies and (matches := signature.evidence(index)) is not None:
                chain.append((signature, matches))
                group = signature.then
                break
    return chain


def _identity_from(chain: Chain, index: NameIndex) -> Identity:
    """Return the identity that a chain of signatures gives to some names and shapes. Its title may still be open."""
    facts: dict[str, int] = {}
    traits: list[str] = []
    evidence: dict[str, Evidence] = {}
    title = _OPEN
    for signature, matches in chain:
        for name, rule in signature.facts.items():
            value = rule.read(index, facts) if isinstance(rule, FactRule) else rule
            if value:
                facts[name] = value
        traits += [trait for trait, need in signature.traits.items() if signatures.met(need, index)]
        title_part = signature.title_for(index, facts)
        title = title.replace(_OPEN, title_part or _OPEN)
        shows = _closed(title_part) or "the kind of model"
        evidence |= {match.name: Evidence(match.name, match.shape, shows) for match in matches}
    families = next((signature.family for signature, _ in reversed(chain) if signature.family), [])
    return Identity(
        kind=next((signature.kind for signature, _ in chain if signature.kind), "unknown"),
        family=families[0] if families else None,
        candidates=tuple(families),
        title=title,
        traits=tuple(traits),
        token_vector_length=facts.pop("token_vector_length", None),
        facts=facts,
        evidence=tuple(evidence.values()),
    )
