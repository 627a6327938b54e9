"""The components of a pipeline: where each lies in a single file, and how a lone one is recognised."""

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

Kind = Literal["unet", "flux", "vae", "clip", "open_clip", "t5"]
Family = Literal["sd1", "sd2", "sdxl", "sdxl-refiner", "flux1"]


class Place(NamedTuple):
    """A component's prefix in a single file, its folder in diffusers, and its kind."""

    prefix: str
    folder: str
    kind: Kind


DENOISER = "model.diffusion_model."
_UNET = Place(DENOISER, "unet", "unet")
_VAE = Place("first_stage_model.", "vae", "vae")
PLACES: dict[Family, tuple[Place, ...]] = {
    "sd1": (_UNET, _VAE, Place("cond_stage_model.transformer.", "text_encoder", "clip")),
    "sd2": (_UNET, _VAE, Place("cond_stage_model.model.", "text_encoder", "open_clip")),
    "sdxl": (
        _UNET,
        _VAE,
        Place("conditioner.embedders.0.transformer.", "text_encoder", "clip"),
        Place("conditioner.embedders.1.model.", "text_encoder_2", "open_clip"),
    ),
    "sdxl-refiner": (_UNET, _VAE, Place("conditioner.embedders.0.model.", "text_encoder_2", "open_clip")),
    "flux1": (
        Place(DENOISER, "transformer", "flux"),
        Place("vae.", "vae", "vae"),
        Place("text_encoders.clip_l.transformer.", "text_encoder", "clip"),
        Place("text_encoders.t5xxl.transformer.", "text_encoder_2", "t5"),
    ),
}
# Some programs save a component under another prefix.
OTHER_PREFIXES = {"conditioner.embedders.0.model.": "cond_stage_model.model.", "vae.": "first_stage_model."}

# A single file has these beside its components. diffusers works them out from its configs, or has no use for them.
_SCHEDULE = r"betas|alphas_cumprod(_prev)?|(sqrt|log|posterior)_\w+|logvar|(denoiser|model_sampling)\.\w+|v_pred|ztsnr"
_TRAINING = r"(model_ema|embedding_manager|(first_stage_model\.|vae\.)?(loss|model_ema))\..*"
_UNUSED = r".*\.(position_ids|logit_scale|attn_mask|spiece_model)|.*\.transformer\.text_projection(\.weight)?"
NEEDLESS = re.compile(f"{_SCHEDULE}|{_TRAINING}|{_UNUSED}")

_MARKS: dict[Kind, tuple[str, ...]] = {
    "unet": ("input_blocks.0.0.weight", "time_embedding.linear_1.weight"),
    "flux": ("double_blocks.0.img_attn.qkv.weight", "single_transformer_blocks.0.proj_mlp.weight"),
    "vae": ("decoder.conv_in.weight",),
}


def lone_kind(names: Iterable[str]) -> Kind | None:
    """Return the kind of a denoiser or a VAE whose names, in either layout, have no prefix."""
    present = set(names)
    return next((kind for kind, marks in _MARKS.items() if not present.isdisjoint(marks)), None)
