"""Which architecture a model's config or GGUF header says that it is."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.probes.catalogue import store
from tensorloupe.engine.probes.catalogue.matching import Fit
from tensorloupe.engine.probes.catalogue.outline import Outline
from tensorloupe.engine.support.text import shorten

_CONFIG = "The config"
_WIDTH_KEYS = ("hidden_size", "n_embd", "d_model")
_DEPTH_KEYS = ("num_hidden_layers", "n_layer")


class Claim(Struct, frozen=True):
    """An architecture's name as a model states it.

    Attributes:
        source: Where it stands, in words.
        word: The name as it is written there.
        name: Its name in the catalogue, if that knows it.
        sizes: The widths and depths that a config states, each with its key.
        parts: The architectures of the configs that are nested in it.
        is_composite: Whether it nests the configs of other models, which may be of any architecture.
        has_further_layers: Whether layers that predict further tokens are numbered on from the others.
    """

    source: str
    word: str
    name: str | None
    sizes: tuple[tuple[str, int], ...] = ()
    parts: frozenset[str] = frozenset()
    is_composite: bool = False
    has_further_layers: bool = False

    @property
    def is_from_a_config(self) -> bool:
        return self.source == _CONFIG

    def is_of(self, fit: Fit) -> bool:
        """Return whether this names a fit's architecture, or one of its sizes."""
        if fit.layout.spelling == "gguf":
            return self.word == fit.architecture.gguf
        return fit.name == self.name or (fit.name.startswith("timm/") and self.word in fit.layout.classes)

    def wrong_size(self, outline: Outline) -> str | None:
        """Return a sentence about a width or a depth that is stated and that the model does not have."""
        lengths = {length for shapes in outline.shapes.values() for shape in shapes for length in shape}
        stacks = {pattern.partition("#")[0] for pattern in outline.shapes if "#" in pattern}
        for key, stated in self.sizes:
            if key in _WIDTH_KEYS and stated not in lengths and not self.is_composite:
                return f"{self.source} says that {key} is {stated}, but no tensor has an axis of that length."
            if key in _DEPTH_KEYS and len(stacks) == 1:
                depth = outline.depth(min(stacks))
                if depth < stated or (depth > stated and not self.has_further_layers):
                    return f"{self.source} says that {key} is {stated}, but the model has {depth}."
        return None


def claim_of(checkpoint: Checkpoint) -> Claim | None:
    """Return what a checkpoint's header or config says that it is, if either says."""
    if isinstance(word := checkpoint.metadata.get("general.architecture"), str) and word:
        return Claim("The header", shorten(word, 60), store.catalogue().gguf.get(word))
    config = checkpoint.config or {}
    for key, library in (("model_type", "transformers"), ("_class_name", "diffusers"), ("architecture", "timm")):
        if isinstance(word := config.get(key), str) and word:
            return _config_claim(config, library, word)
    return None


def _config_claim(config: Mapping[str, Any], library: str, word: str) -> Claim:
    name = f"{library}/{word}"
    nested = (value.get("model_type") for value in config.values() if isinstance(value, dict))
    parts = frozenset(f"transformers/{part}" for part in nested if isinstance(part, str) and part)
    return Claim(
        source=_CONFIG,
        word=shorten(word, 60),
        name=name if name in store.catalogue().names else None,
        sizes=tuple((key, config[key]) for key in (*_WIDTH_KEYS, *_DEPTH_KEYS) if type(config.get(key)) is int),
        parts=parts,
        is_composite="backbone" in config or bool(parts),
        has_further_layers=bool(config.get("num_nextn_predict_layers")),
    )
