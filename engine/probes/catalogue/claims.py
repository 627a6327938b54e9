"""Which architecture a model's config or GGUF header says that it is."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.probes.catalogue import store
from tensorloupe.engine.probes.catalogue.matching import Fit
from tensorloupe.engine.probes.catalogue.outline import Outline
from tensorloupe.engine.support.text import shorten

_WIDTH_KEYS = ("hidden_size", "n_embd", "d_model")
_DEPTH_KEYS = ("num_hidden_layers", "n_layer")


class Claim(Struct, frozen=True):
    """An architecture's name as a model states it.

    Attributes:
        source: Where it stands, in words.
        word: The name as it is written there.
        name: Its name in the catalogue, if that knows it.
        sizes: The settings beside it.
    """

    source: str
    word: str
    name: str | None
    sizes: Mapping[str, Any]

    def is_of(self, fit: Fit) -> bool:
        """Return whether this names a fit's architecture, or one of its sizes."""
        if fit.layout.spelling == "gguf":
            return self.word == fit.architecture.gguf
        return fit.name == self.name or (fit.name.startswith("timm/") and self.word in fit.layout.classes)

    @property
    def parts(self) -> set[str]:
        """The architectures of the configs that are nested in this one."""
        nested = (value.get("model_type") for value in self.sizes.values() if isinstance(value, dict))
        return {f"transformers/{word}" for word in nested if isinstance(word, str)}

    @property
    def is_composite(self) -> bool:
        """Whether the config nests those of other models, which may be of any architecture."""
        return "backbone" in self.sizes or bool(self.parts)

    def wrong_size(self, outline: Outline) -> str | None:
        """Return a sentence about a width or a depth that is stated and that the model does not have."""
        lengths = {length for shapes in outline.shapes.values() for shape in shapes for length in shape}
        for key in _WIDTH_KEYS:
            if type(width := self.sizes.get(key)) is int and width not in lengths and not self.is_composite:
                return f"{self.source} says that {key} is {width}, but no tensor has an axis of that length."
        stacks = {pattern.partition("#")[0] for pattern in outline.shapes if "#" in pattern}
        for key in _DEPTH_KEYS:
            if type(stated := self.sizes.get(key)) is int and len(stacks) == 1:
                depth = outline.depth(min(stacks))
                # The layers that predict further tokens are numbered on from the others.
                if depth != stated and not (depth > stated and self.sizes.get("num_nextn_predict_layers")):
                    return f"{self.source} says that {key} is {stated}, but the model has {depth}."
        return None


def claim_of(checkpoint: Checkpoint) -> Claim | None:
    """Return what a checkpoint's header or config says that it is, if either says."""
    config, metadata = checkpoint.config or {}, checkpoint.metadata
    if isinstance(word := metadata.get("general.architecture"), str) and word:
        return Claim("The header", shorten(word, 60), store.catalogue().gguf.get(word), {})
    for key, library in (("model_type", "transformers"), ("_class_name", "diffusers"), ("architecture", "timm")):
        if isinstance(word := config.get(key), str) and word:
            name = f"{library}/{word}"
            return Claim("The config", shorten(word, 60), name if name in store.catalogue().names else None, config)
    return None
