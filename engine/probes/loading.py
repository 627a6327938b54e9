"""The lines of Python that load a model in its own library."""

import re
from collections.abc import Mapping

from msgspec import Struct

from tensorloupe.engine.configs.rules import recoverable
from tensorloupe.engine.core import roots
from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.places.disk import DiskPath
from tensorloupe.engine.probes.catalogue import store
from tensorloupe.engine.probes.identity import Identity
from tensorloupe.engine.weights.counting import ema_copies

_HEAD = re.compile(r"(^|\.)(fc|head|heads|classifier|classif|last_linear)(\.\w+)*\.weight$")
_HIDDEN_LAYER = re.compile(r"pre_logits|conv_head|norm|mlp|\.fc1\.")
_PRETRAINED_STEMS = ("model", "pytorch_model", "diffusion_pytorch_model", "adapter_model")


class Loading(Struct, frozen=True):
    """How to load a model. Text from its files stands in the lines only as Python's literals.

    Attributes:
        lines: The code, or None if we know of none.
        needs_config: Whether it first needs a config, which an export can recover from its shapes.
    """

    lines: str | None = None
    needs_config: bool = False


def how_to_load(checkpoint: Checkpoint, identity: Identity) -> Loading:
    """Return how to load a model that has been identified."""
    if not isinstance(checkpoint.path, DiskPath) or checkpoint.problems or checkpoint.archives:
        return Loading()
    library, _, _ = next(iter(identity.architectures), "").partition("/")
    folder = repr(str(checkpoint.model_files.home.normalised()))
    if "_class_name" in (checkpoint.config or {}) and checkpoint.components:
        return _from_pretrained("diffusers", "DiffusionPipeline", folder)
    if identity.kind == "adapter":
        is_peft_folder = identity.base_model and _is_saved_by_library(checkpoint)
        return _peft_lines(checkpoint, folder) if is_peft_folder else Loading()
    if library in ("timm", "torchvision") and identity.classes:
        return Loading(_vision_lines(library, checkpoint, identity))
    fits_as_it_is = identity.classes and not identity.conflicts and not identity.prefix
    if fits_as_it_is and _is_saved_by_library(checkpoint):
        return _from_pretrained(library, _stated_class(checkpoint, identity), folder)
    is_plain = (
        checkpoint.weights is checkpoint.tensors and not checkpoint.storage_metadata and not checkpoint.read_graph
    )
    return Loading(needs_config=is_plain and not recoverable().isdisjoint(identity.architectures))


def _is_saved_by_library(checkpoint: Checkpoint) -> bool:
    """Return whether the weights have a config beside them, and the file name that `from_pretrained` looks for."""
    name = checkpoint.files[0].name if checkpoint.files else ""
    stem, suffix = re.split(r"[.-]", name)[0], name.removesuffix(".index.json").rpartition(".")[2]
    return bool(checkpoint.config_file) and stem in _PRETRAINED_STEMS and suffix in ("safetensors", "bin")


def _stated_class(checkpoint: Checkpoint, identity: Identity) -> str:
    """Return the class that the config names if it has these tensors, and otherwise the likeliest that does."""
    config, classes = checkpoint.config or {}, list(identity.classes)
    architecture = store.named(identity.architectures[0])
    if architecture and config.get("tie_word_embeddings", True):  # GPT-2's head adds no tensor to the file.
        for layout in architecture.layouts:
            if not layout.required & layout.head and "lm_head.weight" in architecture.patterns_in(layout.optional):
                classes += layout.classes
    return next((name for name in classes if config.get("architectures") == [name]), classes[0])


def _from_pretrained(library: str, class_name: str, folder: str) -> Loading:
    return Loading(f"from {library} import {class_name}\n\nmodel = {class_name}.from_pretrained({folder})")


def _peft_lines(checkpoint: Checkpoint, folder: str) -> Loading:
    tasks = {
        "CAUSAL_LM": "CausalLM",
        "SEQ_2_SEQ_LM": "Seq2SeqLM",
        "SEQ_CLS": "SequenceClassification",
        "TOKEN_CLS": "TokenClassification",
        "QUESTION_ANS": "QuestionAnswering",
        "FEATURE_EXTRACTION": "FeatureExtraction",
    }
    task = tasks.get(str((checkpoint.config or {}).get("task_type")))
    return _from_pretrained("peft", f"AutoPeftModelFor{task}" if task else "AutoPeftModel", folder)


def _vision_lines(library: str, checkpoint: Checkpoint, identity: Identity) -> str:
    """Return the lines that build a model of timm or torchvision, and load the weights without running their file."""
    sets = roots.find_roots(checkpoint.tensors.values())
    tensors = {tensor.name: tensor for tensor in sets[0].renamed()}
    wrapper = sets[0].tensors[0].name.removesuffix(next(iter(tensors)))
    prefix = identity.prefix.removeprefix(wrapper)
    name, *others = identity.classes
    stated = (checkpoint.config or {}).get("architecture")
    if stated in identity.classes:
        name, others = stated, []
    factory = "timm.create_model" if library == "timm" else "torchvision.models.get_model"
    root = f"root={sets[0].key!r}" if len(sets) > 1 else ""
    count = _class_count({name: tensor for name, tensor in tensors.items() if name.startswith(prefix)})
    is_headless_timm = library == "timm" and not _class_count(tensors)  # timm builds no head for 0 classes.
    head = f", num_classes={count}" if count or library == "timm" else ""
    lines = [
        f"import {library}",
        "from tensorloupe.engine import open_checkpoint",
        "",
        *([f"# These have the same tensors: {', '.join(others[:6])}"] if others else []),
        f"model = {factory}({name!r}{head})",
        f"state = open_checkpoint({str(checkpoint.path.normalised())!r}).state_dict({root})",
    ]
    if copies := sorted({name.removeprefix(wrapper).partition(".")[0] + "." for name in ema_copies(sets[0])}):
        lines.append(f"state = {{key: value for key, value in state.items() if not key.startswith({tuple(copies)})}}")
    if prefix:
        lines.append(f"state = {{key.removeprefix({prefix!r}): value for key, value in state.items()}}")
    if identity.has_other_head and not is_headless_timm:
        lines.append("# Its head is not the library's. Put yours in place first; this prints the keys that do not fit.")
        return "\n".join([*lines, "print(model.load_state_dict(state, strict=False))"])
    return "\n".join([*lines, "model.load_state_dict(state)"])


def _class_count(tensors: Mapping[str, Tensor]) -> int:
    """Return the number of rows of the head's last layer, or 0 if there is no head."""
    layers = [name for name, tensor in tensors.items() if len(tensor.shape) > 1 and _HEAD.search(name)]
    outermost = sorted(
        (name for name in layers if not _HIDDEN_LAYER.search(name)), key=lambda name: (-name.count("."), name)
    )
    outermost = [name for name in outermost if not re.search(r"(blocks|stages|layer\d*|features)\.", name)]
    return tensors[outermost[-1]].shape[0] if outermost else 0
