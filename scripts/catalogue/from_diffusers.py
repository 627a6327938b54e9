"""Samples of every model class of diffusers."""

import inspect
import re
from typing import Any

import diffusers
import samples
import torch
from samples import Settings

_MODEL_NAME = re.compile("^(?!.*(Pipeline|Scheduler|Blocks))[A-Z]")  # Importing the others would take minutes.
_SDXL = {
    "block_out_channels": (320, 640, 1280),
    "down_block_types": ("DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D"),
}
_SDXL_CONDITIONING = {
    "addition_embed_type": "text_time",
    "addition_time_embed_dim": 256,
    "projection_class_embeddings_input_dim": 2816,
}
_FOUR_STAGES = {
    "block_out_channels": (128, 256, 512, 512),
    "down_block_types": ("DownEncoderBlock2D",) * 4,
    "up_block_types": ("UpDecoderBlock2D",) * 4,
}

# Published models change these settings together, and no one of them can be changed alone.
_TOGETHER: dict[str, list[Settings]] = {
    "UNet2DConditionModel": [
        _SDXL_CONDITIONING,
        {"class_embed_type": "projection", "projection_class_embeddings_input_dim": 2048},
    ],
    "ControlNetModel": [_SDXL, _SDXL_CONDITIONING],
    "AutoencoderKL": [_FOUR_STAGES],
    "AutoencoderKLTemporalDecoder": [{key: _FOUR_STAGES[key] for key in ("block_out_channels", "down_block_types")}],
    "AsymmetricAutoencoderKL": [{"down_block_out_channels": (128, 256), "up_block_out_channels": (128, 256),
                                 "down_block_types": ("DownEncoderBlock2D",) * 2,
                                 "up_block_types": ("UpDecoderBlock2D",) * 2}],
    "VQModel": [_FOUR_STAGES],
    "SD3Transformer2DModel": [{"dual_attention_layers": (0,), "qk_norm": "rms_norm"}],
    "WanTransformer3DModel": [{"image_dim": 1280, "added_kv_proj_dim": 5120}],
}  # fmt: skip

# These classes cannot be built from their defaults alone.
_NEEDED: dict[str, Settings] = {
    "Transformer2DModel": {"in_channels": 32},
    "TransformerTemporalModel": {"in_channels": 32},
    "ControlNetUnionModel": _SDXL_CONDITIONING,
    "HunyuanDiT2DModel": {"in_channels": 4, "patch_size": 2, "activation_fn": "gelu-approximate"},
    "HunyuanDiT2DControlNetModel": {"in_channels": 4, "patch_size": 2, "activation_fn": "gelu-approximate"},
    "LatteTransformer3DModel": {"in_channels": 4, "patch_size": 2, "norm_type": "ada_norm_single",
                                "caption_channels": 96},
    "HiDreamImageTransformer2DModel": {"patch_size": 2, "caption_channels": [4096, 4096]},
    "DreamLiteTransformer2DModel": {"in_channels": 32},
    "LuminaNextDiT2DModel": {"num_kv_heads": 8},
    "OmniGenTransformer2DModel": {"rope_scaling": {"short_factor": [1.0] * 48, "long_factor": [1.0] * 48}},
    "ZImageControlNetModel": {"control_layers_places": [0, 5], "control_refiner_layers_places": [0, 1],
                              "control_in_dim": 16},
    "AutoencoderKLHunyuanImage": {"in_channels": 3, "out_channels": 3, "latent_channels": 64, "layers_per_block": 2,
                                  "block_out_channels": (128, 256, 512), "spatial_compression_ratio": 4,
                                  "sample_size": 384},
    "EasyAnimateTransformer3DModel": {"in_channels": 16, "out_channels": 16, "patch_size": 2},
}  # fmt: skip


def names() -> list[str]:
    classes = {name: _class(name) for name in {*dir(diffusers), *dir(diffusers.models)} if _MODEL_NAME.search(name)}
    bases = (diffusers.ModelMixin, diffusers.ConfigMixin)
    return sorted(
        name for name, one in classes.items() if isinstance(one, type) and all(issubclass(one, base) for base in bases)
    )


def _class(name: str) -> Any:
    return getattr(diffusers.models, name, None) or getattr(diffusers, name, None)


def describe(name: str) -> dict[str, Any]:
    """Return the samples of a class, with each of its settings varied."""
    model_class = _class(name)
    parameters = inspect.signature(model_class.__init__).parameters.values()
    settings = {one.name: one.default for one in parameters if one.default is not one.empty} | _NEEDED.get(name, {})

    def build(changes: Settings) -> torch.nn.Module:
        return samples.on_meta(lambda: model_class(**settings | changes))

    settings |= samples.shrink(build, settings, build({}))
    model = build({})
    modules = {inspect.getmodule(type(part)) for part in model.modules() if type(part).__module__.startswith("diff")}
    source = "\n".join(sorted(map(inspect.getsource, modules)))
    found = [samples.sample_of(model) | {"change": {}}]
    for change in (*_TOGETHER.get(name, ()), *samples.within_budget(list(samples.variations(settings, source)))):
        if (varied := samples.attempt(build, change)) and samples.shapes_of(varied.state_dict()) != found[0]["shapes"]:
            found.append(samples.sample_of(varied) | {"change": change})
    record = {"name": name, "module": model_class.__module__, "samples": found}
    return {"title": name, "classes": [record]}
