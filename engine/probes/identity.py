"""`Identity`, which says what a model is, and the one that a chain of signatures gives."""

from msgspec import Struct

from tensorloupe.engine.core.tensor import Shape
from tensorloupe.engine.probes import signatures
from tensorloupe.engine.probes.markers import NameIndex
from tensorloupe.engine.probes.signatures import Chain, FactRule, Kind

ALGORITHM_TITLES = {"lora": "LoRA", "locon": "LoCon", "dora": "DoRA", "loha": "LoHa", "lokr": "LoKr", "ia3": "IA³"}
ALGORITHM_TITLES |= {"oft": "OFT", "diff": "Full-difference adapter"}

OPEN = "{}"  # A signature's title has this where the next one's goes, or else the catalogue's.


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


def identity_from(chain: Chain, index: NameIndex) -> Identity:
    """Return the identity that a chain of signatures gives to some names and shapes. Its title may still be open."""
    facts: dict[str, int] = {}
    traits: list[str] = []
    evidence: dict[str, Evidence] = {}
    title = OPEN
    for signature, matches in chain:
        for name, rule in signature.facts.items():
            value = rule.read(index, facts) if isinstance(rule, FactRule) else rule
            if value:
                facts[name] = value
        traits += [trait for trait, need in signature.traits.items() if signatures.met(need, index)]
        title_part = signature.title_for(index, facts)
        title = title.replace(OPEN, title_part or OPEN)
        shows = closed(title_part) or "the kind of model"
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


def closed(title: str) -> str:
    """Return a signature's title without the place for a further one."""
    title = title.replace(f" for {OPEN}", "").removesuffix(f" {OPEN}").removesuffix(",")
    return title.replace(OPEN, "Diffusion model")
