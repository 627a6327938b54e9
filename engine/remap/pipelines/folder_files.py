"""The files of a diffusers folder that are no component's own: its index, its scheduler and its tokenizers."""

from collections.abc import Mapping
from typing import Any

from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.places.disk import as_location
from tensorloupe.engine.remap.pipelines.components import PLACES, Family
from tensorloupe.engine.remap.pipelines.configs import Config, needed
from tensorloupe.engine.support.errors import TensorloupeError

INDEX = "model_index.json"
SCHEDULER = "scheduler/scheduler_config.json"
PREDICTION_TYPES = ("epsilon", "v_prediction")

# These go by the family and the denoiser's input channels.
_PIPELINES = {
    **{(family, 4): "StableDiffusionPipeline" for family in ("sd1", "sd2")},
    **{(family, 9): "StableDiffusionInpaintPipeline" for family in ("sd1", "sd2")},
    ("sd1", 8): "StableDiffusionInstructPix2PixPipeline",
    ("sdxl", 4): "StableDiffusionXLPipeline",
    ("sdxl", 9): "StableDiffusionXLInpaintPipeline",
    ("sdxl-refiner", 4): "StableDiffusionXLImg2ImgPipeline",
}
_FLUX_PIPELINES = {1: "FluxPipeline", 2: "FluxControlPipeline", 6: "FluxFillPipeline"}  # By inputs for each output.
_TOKENIZER_FILES = (".json", ".txt", ".model")
_NOTHING = [None, None]


def tokenizer_folders(family: Family) -> dict[str, str]:
    """Return the class of each tokenizer of a family, by its folder."""
    encoders = [place for place in PLACES[family] if place.folder.startswith("text_encoder")]
    return {
        place.folder.replace("text_encoder", "tokenizer"): "T5TokenizerFast" if place.kind == "t5" else "CLIPTokenizer"
        for place in encoders
    }


def tokenizer_files(family: Family, pipeline: str) -> dict[str, Blob]:
    """Return the files of another pipeline's tokenizers, by their paths in a diffusers folder."""
    files = {}
    for name in tokenizer_folders(family):
        folder = as_location(pipeline) / name
        if not (folder / "tokenizer_config.json").is_file():
            raise TensorloupeError(
                f"there is no {name} here.", f"Choose a diffusers folder of {family}.", where=pipeline
            )
        for file in folder.list_names().files:
            if file.endswith(_TOKENIZER_FILES) and not file.startswith("."):
                files[f"{name}/{file}"] = (folder / file).open_blob()
    return files


def scheduler_config(family: Family, denoiser: Config, prediction_type: str | None, is_zero_snr: bool) -> Config:
    """Return the config of the family's usual scheduler."""
    if family == "flux1":
        is_guided = denoiser["guidance_embeds"]
        shifts = {
            "shift": 3.0 if is_guided else 1.0,
            "use_dynamic_shifting": is_guided,
            "base_shift": 0.5,
            "max_shift": 1.15,
        }
        return {"_class_name": "FlowMatchEulerDiscreteScheduler", "num_train_timesteps": 1000, **shifts}
    if prediction_type is None and family == "sd2":
        raise needed(
            "prediction_type",
            "since SD 2 comes with either and this file does not say",
            "v_prediction for a 768-v model, or epsilon",
        )
    config = {
        "_class_name": "EulerDiscreteScheduler" if family.startswith("sdxl") else "DDIMScheduler",
        "num_train_timesteps": 1000,
        "beta_start": 0.00085,
        "beta_end": 0.012,
        "beta_schedule": "scaled_linear",
        "steps_offset": 1,
        "timestep_spacing": "trailing" if is_zero_snr else "leading",
        "rescale_betas_zero_snr": is_zero_snr,
        "prediction_type": prediction_type or "epsilon",
    }
    return config if family.startswith("sdxl") else config | {"clip_sample": False, "set_alpha_to_one": False}


def model_index(family: Family, configs: Mapping[str, Config], scheduler: Config) -> Config:
    """Return the index. It lists every part that the pipeline needs, also one that has yet to be copied in."""
    denoiser = configs[PLACES[family][0].folder]
    channels = denoiser["in_channels"]
    if family == "flux1":
        pipeline = _FLUX_PIPELINES.get(channels // denoiser["out_channels"])
    else:
        pipeline = _PIPELINES.get((family, channels))
    if pipeline is None:
        cause = f"no pipeline is known for {family} with {channels} input channels."
        raise TensorloupeError(cause, "Select the denoiser's tensors, and convert it alone.")
    index: dict[str, Any] = {"_class_name": pipeline, "scheduler": ["diffusers", scheduler["_class_name"]]}
    for place in PLACES[family]:
        index[place.folder] = _entry(place.kind, has_projection=family.startswith("sdxl"))
    index |= {name: ["transformers", class_name] for name, class_name in tokenizer_folders(family).items()}
    if family in ("sd1", "sd2"):
        index |= {"safety_checker": _NOTHING, "feature_extractor": _NOTHING, "requires_safety_checker": False}
    elif family == "sdxl-refiner":
        index |= {"text_encoder": _NOTHING, "tokenizer": _NOTHING}
        index |= {"requires_aesthetics_score": True, "force_zeros_for_empty_prompt": False}
    return index


def _entry(kind: str, has_projection: bool) -> list[str]:
    if kind in ("clip", "open_clip"):
        return [
            "transformers",
            "CLIPTextModelWithProjection" if kind == "open_clip" and has_projection else "CLIPTextModel",
        ]
    classes = {"unet": "UNet2DConditionModel", "flux": "FluxTransformer2DModel", "vae": "AutoencoderKL"}
    return ["diffusers", classes[kind]] if kind in classes else ["transformers", "T5EncoderModel"]
