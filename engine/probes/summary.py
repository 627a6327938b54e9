"""An identity in words, for the window and the terminal alike."""

from tensorloupe.engine.probes.identity import Identity
from tensorloupe.engine.probes.model_size import ModelSize
from tensorloupe.engine.support.text import count_text, number_text, size_text, some

_KIND_WORDS = {
    "main": "Checkpoint",
    "vae": "VAE",
    "controlnet": "ControlNet",
    "t2i-adapter": "T2I-Adapter",
    "ip-adapter": "IP-Adapter",
    "optimiser": "Optimiser state",
    "unknown": "",
}
_LYCORIS = ("locon", "loha", "lokr")


def kind_in_words(identity: Identity) -> str:
    """Return what people call a kind of model, such as Checkpoint or LoRA, or nothing if the kind is not known."""
    if identity.kind == "adapter":
        return "LoRA" if identity.algorithm in ("lora", "dora", *_LYCORIS) else "Adapter"
    return _KIND_WORDS.get(identity.kind, identity.kind.replace("-", " ").capitalize())


def kind_spellings(identity: Identity) -> set[str]:
    """Return every word, in lower case, by which a filter finds a model's kind."""
    words = kind_in_words(identity).lower()
    others = {"embedding": ["inversion", "ti"], "language-model": ["llm"], "optimiser": ["optimizer"]}
    lycoris = ["lycoris"] if identity.algorithm in _LYCORIS else []
    return {identity.kind, words, words.replace(" ", "-"), *others.get(identity.kind, ()), *lycoris} - {""}


def full_title(identity: Identity) -> str:
    """Return a model's title, followed by its traits."""
    return ", ".join((identity.title, *identity.traits))


def headline(identity: Identity, counts: ModelSize) -> list[str]:
    """Return the phrases of a one-line description: title, rank, parameters, dtype and size."""
    rank = [f"rank {identity.rank}"] if identity.rank else []
    noun = "parameter" if counts.parameters == 1 else "parameters"
    parameters = f"{count_text(counts.parameters)} {noun}"
    return [full_title(identity), *rank, parameters, counts.main_dtype or "no tensors", size_text(counts.bytes)]


def identity_rows(identity: Identity, counts: ModelSize) -> list[tuple[str, str]]:
    """Return a label and a text for each thing that is known about a model."""
    one_of = f"one of {', '.join(identity.candidates)}" if len(identity.candidates) > 1 else identity.family
    among = f", the likeliest of {len(identity.architectures)}" if len(identity.architectures) > 1 else ""
    rows = {
        "Kind": kind_in_words(identity) or "Not known",
        "Base" if identity.kind == "adapter" else "Family": one_of,
        "Trained on": identity.base_model,
        "Architecture": identity.architectures and identity.architectures[0] + among,
        "Class": some(identity.classes),
        "Under the prefix": identity.prefix,
        "Contains": ", ".join(identity.contains),
        "Resembles": None if identity.architectures else ", ".join(identity.resembles),
        "Algorithm": identity.algorithm,
        "Rank": identity.rank,
        "Alpha": None if identity.alpha is None else number_text(identity.alpha),
        "Token vector length": identity.token_vector_length,
        **{_label(name): f"{value:,}" for name, value in identity.facts.items()},
        # ImageNet lists synonyms after a comma.
        "Class names": some((label.partition(", ")[0] for label in identity.labels), 6),
        "Parameters": f"{counts.parameters:,}",
        "Buffers": f"{counts.buffers:,}" if counts.buffers else None,
        "Values outside the weights": f"{counts.other:,}" if counts.other else None,
        "Quantisation": counts.quantisation,
        "Assumed without a config": ", ".join(counts.assumptions),
        "Stored as": ", ".join(f"{dtype} ({size_text(size)})" for dtype, size in counts.dtypes.items()),
    }
    return [(label, str(value)) for label, value in rows.items() if value]


def _label(fact: str) -> str:
    return fact.replace("_", " ").capitalize().replace("Mlp", "MLP")
