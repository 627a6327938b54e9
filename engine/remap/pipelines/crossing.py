"""A whole diffusion model in the other layout: from a single file to a diffusers folder, or back."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from msgspec import structs

from tensorloupe.engine.core import ops
from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.probes.metadata_claims import says_v_prediction
from tensorloupe.engine.readers.common.json_files import json_text, read_json
from tensorloupe.engine.recipes.recipe import Recipe
from tensorloupe.engine.recipes.scope import Field, ModelScope
from tensorloupe.engine.remap.pipelines import components, folder_files, names
from tensorloupe.engine.remap.pipelines.components import DENOISER, PLACES, Family, Kind, Place
from tensorloupe.engine.remap.pipelines.configs import Config, ConfigWriter
from tensorloupe.engine.remap.pipelines.names import Tensors
from tensorloupe.engine.remap.remapped import Made, Remapped
from tensorloupe.engine.support.errors import Option, TensorloupeError
from tensorloupe.engine.support.text import plural, some

RULE = "[layout]"
TOKENIZERS_FIELD = "tokenizers_from"
PREDICTION_KEY = "modelspec.prediction_type"
# diffusers keeps SD 2's text encoder only as far as its last block but one, which is all that SD 2 runs.
_UNUSED_IN_SD2 = ("transformer.resblocks.23.", "text_projection")


def in_other_layout(recipe: Recipe, source: Remapped, overrides: Mapping[str, Any]) -> Remapped:
    """Return a model in a recipe's `layout`. The recipe's fields settle what the configs of a folder leave open."""
    if recipe.layout == "single-file":
        return to_single_file(source)
    scope = ModelScope(recipe, source, overrides)
    fields = [scope.field(name) for name in recipe.formulas]
    given = {field.name: field.value for field in fields if field.value is not None}
    if TOKENIZERS_FIELD not in overrides:  # Only the user can name a folder to read, and no recipe can.
        given.pop(TOKENIZERS_FIELD, None)
    _check_numbers(given)
    result = to_diffusers(source, given)
    refusal = result.folder_refusal
    asked = [(option.value or "").partition("=")[0] for option in refusal.options] if refusal else []
    shown = [field for field in fields if field.value is not None or field.name in asked]
    if TOKENIZERS_FIELD not in given and any(name.startswith(("unet.", "transformer.")) for name in result.tensors):
        shown.append(Field(TOKENIZERS_FIELD, None, "a pipeline to copy them from"))
    return structs.replace(result, fields=(*result.fields, *shown))


def _check_numbers(given: Mapping[str, Any]) -> None:
    for name, value in given.items():
        numbers = value if isinstance(value, list) and name in ("attention_heads", "rotary_axes") else [value]
        if name not in (TOKENIZERS_FIELD, "prediction_type") and not all(
            type(each) in (int, float) for each in numbers
        ):
            raise TensorloupeError(f"{name} is {value!r}.", "Give a number.")


def to_diffusers(source: Remapped, given: Mapping[str, Any]) -> Remapped:
    """Return a single file's model as a pipeline's components or, if it has only one, as that component.

    Args:
        source: The model under its original names.
        given: The recipe's fields that have a value.
    """
    tensors = {name: tensor for name, tensor in source.tensors.items() if not components.NEEDLESS.fullmatch(name)}
    family, places = _original_places(tensors)
    inside = {place: _inside(tensors, place.prefix) for place in places}
    _refuse_strays([name for name in tensors if not name.startswith(tuple(place.prefix for place in places))])
    if family == "sd2":
        for place in (place for place in places if place.kind == "open_clip"):
            inside[place] = {name: each for name, each in inside[place].items() if not name.startswith(_UNUSED_IN_SD2)}
    is_pipeline = len(places) > 1
    made: list[Made] = []
    parts: dict[Place, Tensors] = {}
    for place in places:
        own = _converted(names.to_diffusers, place.kind, inside[place], place.prefix)
        parts[place] = {tensor.name: tensor for tensor, _, _ in own}
        made += _under(f"{place.folder}." if is_pipeline else "", own)
    result = _with_note_of_unused(source, made)
    result = structs.replace(result, config=None, config_file=None, file_name="")
    given = {**given, "prediction_type": _prediction_type(source, given)}
    try:
        configs = {place.folder: ConfigWriter(own, family, given).config(place.kind) for place, own in parts.items()}
        if not is_pipeline:
            return structs.replace(result, config=configs[places[0].folder])
        assert family
        return _as_pipeline(result, family, configs, given, is_zero_snr="ztsnr" in source.tensors)
    except TensorloupeError as error:
        if error.where:  # It is about the other pipeline's folder.
            raise
        return structs.replace(result, folder_refusal=error.with_traceback(None))


def _original_places(tensors: Tensors) -> tuple[Family | None, list[Place]]:
    """Return a single file's family, which a lone VAE does not show, and the places of the components that it has."""
    denoiser = _inside(tensors, DENOISER) or tensors
    kind = components.lone_kind(denoiser)
    if kind is None or kind == "vae":
        prefix = next(
            (
                prefix
                for prefix in ("", "first_stage_model.", "vae.")
                if f"{prefix}decoder.mid.block_1.conv1.weight" in tensors
            ),
            None,
        )
        if prefix is None:
            raise _not_this_layout("the original")
        return None, [Place(prefix, "vae", "vae")]
    if "time_embedding.linear_1.weight" in denoiser or "x_embedder.weight" in denoiser:
        raise _not_this_layout("the original")
    family = _family(kind, denoiser)
    first, *others = PLACES[family]
    if denoiser is tensors:
        return family, [first._replace(prefix="")]
    places = [first]
    for place in others:
        spellings = [
            place.prefix,
            *(other for other, usual in components.OTHER_PREFIXES.items() if usual == place.prefix),
        ]
        places += [place._replace(prefix=prefix) for prefix in spellings if _inside(tensors, prefix)][:1]
    return family, places


def _family(kind: Kind, denoiser: Tensors) -> Family:
    """Return a denoiser's family by its structure, in either layout and at any size."""
    if kind == "flux":
        return "flux1"
    if "label_emb.0.0.weight" in denoiser or "add_embedding.linear_1.weight" in denoiser:
        samplers = sum(name.endswith((".op.weight", ".downsamplers.0.conv.weight")) for name in denoiser)
        return "sdxl-refiner" if samplers == 3 else "sdxl"
    is_linear = any(name.endswith(".proj_in.weight") and len(tensor.shape) == 2 for name, tensor in denoiser.items())
    return "sd2" if is_linear else "sd1"


def _prediction_type(source: Remapped, given: Mapping[str, Any]) -> str | None:
    """Return the prediction type as it was given, or as the file's own marks or metadata state it."""
    if "prediction_type" in given:
        chosen = "v_prediction" if given["prediction_type"] == "v" else given["prediction_type"]
        if chosen not in folder_files.PREDICTION_TYPES:
            raise TensorloupeError(f"there is no prediction type {chosen}.", "Give epsilon or v_prediction.")
        return str(chosen)
    if "v_pred" in source.tensors or says_v_prediction(source.metadata):
        return "v_prediction"
    return "epsilon" if source.metadata.get(PREDICTION_KEY) == "epsilon" else None


def _as_pipeline(
    result: Remapped, family: Family, configs: Mapping[str, Config], given: Mapping[str, Any], is_zero_snr: bool
) -> Remapped:
    denoiser = configs[PLACES[family][0].folder]
    scheduler = folder_files.scheduler_config(family, denoiser, given["prediction_type"], is_zero_snr)
    files: dict[str, bytes | Blob] = {}
    lacking = [place.folder for place in PLACES[family] if place.folder not in configs]
    if TOKENIZERS_FIELD in given:
        files |= folder_files.tokenizer_files(family, str(given[TOKENIZERS_FIELD]))
    else:
        lacking += folder_files.tokenizer_folders(family)
    # The index is what a loader starts from, so it takes its name last.
    written = {
        folder_files.SCHEDULER: scheduler,
        folder_files.INDEX: folder_files.model_index(family, configs, scheduler),
    }
    files |= {name: json_text(config, indent=2).encode() for name, config in written.items()}
    parts = {
        name: Checkpoint(path=result.path, format=result.format, tensors={}, config=config)
        for name, config in configs.items()
    }
    result = structs.replace(result, components=parts, made_files=files)
    if lacking:
        folders = ", ".join(f"{name}/" for name in lacking)
        result = result.noting(
            f"diffusers also needs {folders}, which this file lacks. Copy from any {family} pipeline."
        )
    return result


def to_single_file(source: Remapped) -> Remapped:
    """Return a diffusers pipeline, denoiser or VAE under the original names."""
    tensors = {name: tensor for name, tensor in source.tensors.items() if not name.endswith(".position_ids")}
    if kind := components.lone_kind(tensors):
        if any(name.startswith(("input_blocks.", "double_blocks.", "decoder.mid.")) for name in tensors):
            raise _not_this_layout("diffusers'")
        own = _converted(names.to_original, kind, tensors, "")
        result = _with_note_of_unused(source, _under(DENOISER if kind == "unet" else "", own))
        return structs.replace(result, config=None, config_file=None)
    denoiser = _inside(tensors, "unet.") or _inside(tensors, "transformer.")
    kind = components.lone_kind(denoiser)
    if kind not in ("unet", "flux"):
        raise _not_this_layout("diffusers'")
    family = _family(kind, denoiser)
    folders = (*(f"{place.folder}." for place in PLACES[family]), "safety_checker.")
    _refuse_strays([name for name in tensors if not name.startswith(folders)])
    made: list[Made] = []
    for place in PLACES[family]:
        prefix = f"{place.folder}."
        made += _under(place.prefix, _converted(names.to_original, place.kind, _inside(tensors, prefix), prefix))
    marks, metadata = _marks(source) if kind == "unet" else ([], {})
    result = _with_note_of_unused(source, made + [(mark, [], RULE) for mark in marks])
    if family == "sd2":
        result = result.noting(
            "diffusers keeps neither the last block of SD 2's text encoder nor its projection, which SD 2 never runs."
        )
    return structs.replace(
        result, components={}, config=None, config_file=None, metadata={**result.metadata, **metadata}
    )


def _marks(source: Remapped) -> tuple[list[Tensor], dict[str, str]]:
    """Return the empty tensors and the metadata by which a single file states what the folder's scheduler does."""
    scheduler: Config = {}
    with suppress(TensorloupeError):
        scheduler = read_json((source.model_files.home / folder_files.SCHEDULER).open_blob())
    if not scheduler:
        return [], {}
    is_v = scheduler.get("prediction_type") == "v_prediction"
    wanted = {"v_pred": is_v, "ztsnr": scheduler.get("rescale_betas_zero_snr")}
    marks = [ops.filled((0,), 0, "float32").named(name) for name, is_wanted in wanted.items() if is_wanted]
    return marks, {PREDICTION_KEY: "v" if is_v else "epsilon"}


def _inside(tensors: Tensors, prefix: str) -> Tensors:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def _converted(
    convert: Callable[[Kind, Tensors], names.Renamed], kind: Kind, tensors: Tensors, prefix: str
) -> list[Made]:
    """Convert the component whose names had a prefix, and refuse it if any tensor has no place."""
    try:
        return [(tensor, [prefix + name for name in sources], RULE) for tensor, sources in convert(kind, tensors)]
    except names.NoPlace as error:
        raise _strays_error([prefix + name for name in error.names]) from error
    except (ValueError, IndexError) as error:
        raise TensorloupeError(
            f"its {kind} has shapes that are not of this layout: {error}.", "Check the model."
        ) from error


def _under(prefix: str, made: list[Made]) -> list[Made]:
    return [(tensor.named(prefix + tensor.name), sources, rule) for tensor, sources, rule in made]


def _with_note_of_unused(source: Remapped, made: list[Made]) -> Remapped:
    used = {name for _, sources, _ in made for name in sources}
    unused = [name for name in source.tensors if name not in used]
    result = source.replaced(made)
    return (
        result.noting(f"Left out {plural(len(unused), 'tensor')} that this layout does without: {some(unused)}.")
        if unused
        else result
    )


def _refuse_strays(strays: list[str]) -> None:
    if strays:
        raise _strays_error(strays)


def _strays_error(strays: list[str]) -> TensorloupeError:
    cause = f"the other layout has no place for {some(strays)}."
    return TensorloupeError(
        cause, "Dequantise the model if these are scales, or else leave them out.", options=[Option("drop")]
    )


def _not_this_layout(layout: str) -> TensorloupeError:
    cause = f"this is no SD 1, SD 2, SDXL or FLUX.1 model, nor a VAE, under {layout} names."
    return TensorloupeError(cause, "Check which way it is to be converted.")
