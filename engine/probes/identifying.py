"""Telling what a checkpoint is. Names and shapes decide; key order, dtype and file name never do."""

from typing import TYPE_CHECKING, cast

from msgspec import structs

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.locate.arguments import AnyModel, as_checkpoint
from tensorloupe.engine.probes import description, metadata_claims, signatures
from tensorloupe.engine.probes.catalogue import claims, differences, naming, well_known
from tensorloupe.engine.probes.catalogue.naming import Naming
from tensorloupe.engine.probes.catalogue.outline import Outline
from tensorloupe.engine.probes.catalogue.weights import model_tensors, name_index, outline_of
from tensorloupe.engine.probes.identity import OPEN, Evidence, Identity, closed, identity_from
from tensorloupe.engine.probes.labels import labels_of
from tensorloupe.engine.probes.markers import NameIndex
from tensorloupe.engine.probes.signatures import Chain, Kind

if TYPE_CHECKING:
    from tensorloupe.engine.probes.adapters import AdapterModule

# One of these is in every adapter's names, with dots for underscores.
_ADAPTER_HINTS = (".lora", ".hada.", ".lokr.", ".oft.", ".boft.", ".ia.l.", ".on.input.", ".diff.")
_DIFFUSION_KINDS = ("main", "vae", "controlnet", "t2i-adapter", "ip-adapter")
_KIND_TITLES = {"main": "Diffusion model", "language-model": "Language model", "text-encoder": "Text encoder"}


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
    index = name_index(checkpoint)
    if checkpoint.tensors and not index.names:
        return Identity("optimiser", title=description.of_optimiser(checkpoint.tensors))
    if modules := adapter_modules(checkpoint):
        from tensorloupe.engine.probes.adapter_identity import adapter_identity

        identity = adapter_identity(modules, checkpoint)
    else:
        identity = _model_identity(checkpoint, index)
    traits = list(identity.traits)
    if identity.kind == "main":
        traits += [bundle.title for bundle in signatures.group("bundles") if bundle.evidence(index)]
        if metadata_claims.says_v_prediction(checkpoint.metadata) and "v-prediction" not in traits:
            traits.append("v-prediction")
    conflicts = identity.conflicts or metadata_claims.conflicts(checkpoint.metadata, identity.candidates, identity.rank)
    return structs.replace(identity, traits=tuple(traits), conflicts=tuple(conflicts), labels=labels_of(checkpoint))


def _model_identity(checkpoint: Checkpoint, index: NameIndex) -> Identity:
    """Return a whole model's identity: by the user's signatures, else the catalogue, else our own signatures."""
    outline, claim = outline_of(checkpoint), claims.claim_of(checkpoint)
    found = naming.name_model(outline, index, claim)
    chain = signatures.chain_of("models", index, found.fits[0].name if found.fits else None)
    identity = identity_from(chain, index)
    if found.fits:
        identity = _fitting(identity, chain, found, outline)
        if claim and not claim.name and not claim.is_of(found.fits[0]) and identity.kind not in _DIFFUSION_KINDS:
            identity = structs.replace(identity, traits=(*identity.traits, f"stated to be {claim.word}"))
    elif identity.title == OPEN:
        found = naming.compare_model(outline, index, claim)
        identity = _unfitting(identity, found, index, claim)
    else:
        # A signature sees only its markers, so it does not notice what has been added to each layer.
        changed = [fit for fit in found.near[:1] if fit.extra_inside and fit.architecture.kind == identity.kind]
        added = [phrase for fit in changed for phrase in differences.differences(fit)]
        identity = structs.replace(identity, title=closed(identity.title), traits=(*identity.traits, *added))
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
        identity = structs.replace(signed, title=found.title if signed.title == OPEN else closed(signed.title))
    else:
        is_refined = any(signature.refines for signature, _ in chain)
        is_of_a_family = bool(families) and not is_diffusers and signed.kind not in ("unknown", *_DIFFUSION_KINDS)
        kind = signed.kind if is_of_a_family else cast(Kind, first.architecture.kind)
        families = () if is_diffusers and len(families) > 1 else families
        identity = structs.replace(
            signed if signed.kind == kind and not signed.candidates else Identity(kind=kind),
            title=signed.title if is_refined and signed.title != OPEN else found.title,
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


def adapter_modules(checkpoint: Checkpoint) -> list["AdapterModule"]:
    """Return an adapter's modules, or none unless such modules make up nearly the whole model."""
    index = name_index(checkpoint)
    if not any(hint in index.outline for hint in _ADAPTER_HINTS):
        return []
    from tensorloupe.engine.probes import adapters

    tensors = model_tensors(checkpoint)
    modules = adapters.find_modules(tensors, checkpoint)
    # A merged model may keep stray adapter keys, and an IP-Adapter may bring LoRA pairs along.
    adapted = {part.name for module in modules for role, part in module.parts.items() if role != "weight"}
    others = sum(len(tensor.shape) > 1 and tensor.name not in adapted for tensor in tensors)
    return modules if others < max(len(modules), 4) and ".to.k.ip." not in index.outline else []
