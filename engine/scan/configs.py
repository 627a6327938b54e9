"""Finding the keys in a model's JSON configs that make a library import code."""

from collections.abc import Iterator
from typing import Any

from tensorloupe.engine.core.findings import ScanFinding
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.readers.common import limits
from tensorloupe.engine.readers.common.json_files import objects_in
from tensorloupe.engine.support.text import shorten

_NAMES_CODE = "It names Python code that a library imports as it loads the model. That code is not judged."
_TOO_LARGE = "The config is too large or too deep to check whether it names Python code."

# Any value of these keys names code of the model's author.
_CUSTOM_CODE = {"auto_map", "custom_pipelines"}
# The value of these keys is the dotted path of a class to import.
_CLASS_PATHS = {"activation_function", "activation_fn", "sbert_ce_default_activation_function", "tokenizer_class"}
# The value of these keys is a module to import.
_MODULES = {"parent_library", "megatron_core"}
_LIBRARIES = ("transformers", "diffusers", "sentence_transformers", "peft", "timm", "torch.nn", "megatron.core")
# A pipeline's component may also come from one of these modules of `diffusers.pipelines`.
_PIPELINES = {
    *("ace_step", "alt_diffusion", "audio_diffusion", "audioldm2", "blip_diffusion", "consisid", "controlnet"),
    *("deepfloyd_if", "flux", "ideogram4", "kandinsky", "kolors", "latent_diffusion", "ltx", "ltx2", "onnx_utils"),
    *("paint_by_example", "shap_e", "spectrogram_diffusion", "stable_audio", "stable_diffusion"),
    *("stable_diffusion_safe", "unclip", "unidiffuser", "versatile_diffusion", "vq_diffusion", "wuerstchen"),
}


def is_config(name: str) -> bool:
    """Return whether a library could read the file called `name` as a config. A vocabulary is not one."""
    name = name.lower()
    return name.endswith(".json") and ("config" in name or name.endswith(("modules.json", "model_index.json")))


def code_named_in(file: Blob, where: str) -> list[ScanFinding]:
    """Return a finding, placed at `where`, for each piece of code outside the usual libraries that a config names."""
    import json

    too_large = [ScanFinding("unverified", file.path.name, _TOO_LARGE, None, where)]
    if file.size > limits.CONFIG_BYTES:
        return too_large
    try:
        config = json.loads(file.head(file.size))
    except RecursionError:
        return too_large
    except ValueError:  # The libraries parse it with the same module, so they import nothing either.
        return []
    entries = [entry for item in objects_in(config) for entry in item.items()]
    names = [name for key, value in entries for name in _named_by(key, value)]
    if file.path.name.lower().endswith("modules.json"):
        names += [value for key, value in entries if key == "type" and _is_foreign(value)]
    if file.path.name.lower().endswith("model_index.json") and isinstance(config, dict):
        names += _foreign_components(config)
    return [ScanFinding("unverified", shorten(name, 200), _NAMES_CODE, None, where) for name in names]


def _named_by(key: str, value: Any) -> list[str]:
    """Return the names of the code that one entry of a config makes a library import."""
    if key in _CUSTOM_CODE and value and not isinstance(value, int):  # A number is the id of a label or a token.
        return [key]
    if key == "trust_remote_code" and value is True:
        return [key]
    if key == "_class_name" and isinstance(value, list):  # This is diffusers' file and class of a custom pipeline.
        return [".".join(map(str, value))]
    if key == "types" and isinstance(value, dict):  # These are the modules of a sentence-transformers router.
        return [path for path in value.values() if _is_foreign(path) and "." in path]
    if not isinstance(value, str):
        return []
    is_hub_kernel = key.removesuffix("_internal").endswith("_implementation") and "/" in value
    is_imported = key in _MODULES or (key in _CLASS_PATHS and "." in value)
    return [value] if is_hub_kernel or (is_imported and _is_foreign(value)) else []


def _foreign_components(index: dict[str, Any]) -> Iterator[str]:
    """Yield the classes in a pipeline's index that come from outside the usual libraries."""
    for component in index.values():
        match component:
            case [str(library), str(class_name), *_] if library not in _PIPELINES and _is_foreign(library):
                yield f"{library}.{class_name}"


def _is_foreign(path: Any) -> bool:
    """Return whether `path` is a dotted path that leads out of the usual libraries."""
    if not isinstance(path, str):
        return False
    is_plain = all(part.isidentifier() and not part.startswith("__") for part in path.split("."))
    return not (is_plain and any(f"{path}.".startswith(f"{library}.") for library in _LIBRARIES))
