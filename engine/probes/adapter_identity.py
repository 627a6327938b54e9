"""What an adapter is: its algorithm, its rank, and the base that its modules fit."""

from msgspec import structs

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.tensor import Shape
from tensorloupe.engine.probes import adapters, metadata_claims, signatures
from tensorloupe.engine.probes.adapters import AdapterModule
from tensorloupe.engine.probes.catalogue import bases, well_known
from tensorloupe.engine.probes.identity import ALGORITHM_TITLES, OPEN, Evidence, Identity, closed, identity_from
from tensorloupe.engine.probes.markers import index_of


def adapter_identity(modules: list[AdapterModule], checkpoint: Checkpoint) -> Identity:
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
    index = index_of({module.name: _visible_shape(module) for module in modules})
    chain = signatures.chain_of("bases", index)
    base = structs.replace(identity_from(chain, index), base_model=stated)
    is_settled = base.title != OPEN and (len(chain) > 1 or any(signature.is_the_users for signature, _ in chain))
    names = [] if is_settled or base.token_vector_length else bases.bases_of(index.names, stated)
    if len(base.candidates) > 1 and base.candidates[0].startswith("sd"):
        names = []  # A text encoder's adapter is for its pipeline.
    if title := bases.title_of(names, stated):
        families = well_known.families_of(names[:1] if bases.named_in(stated, names) else names)
        families = () if names[0].startswith("diffusers/") else families
        family = families[0] if families else None
        base = structs.replace(base, title=title, family=family, candidates=families)
    title = "an unknown base" if base.title == OPEN else closed(base.title)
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
