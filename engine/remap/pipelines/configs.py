"""Each component's config, from its shapes under diffusers' names and from what is known of its family."""

import re
from collections.abc import Mapping
from typing import Any

from tensorloupe.engine.remap.pipelines.components import Family, Kind
from tensorloupe.engine.remap.pipelines.names import Tensors
from tensorloupe.engine.support.errors import Option, TensorloupeError

Config = dict[str, Any]

HEAD_SIZE = 64
FLUX_ROTARY_AXES = [16, 56, 56]
_UNET_WIDTHS = {"sd1": (320, 768), "sd2": (320, 1024), "sdxl": (320, 2048), "sdxl-refiner": (384, 1280)}
_SCALING = {"sd1": 0.18215, "sd2": 0.18215, "sdxl": 0.13025, "sdxl-refiner": 0.13025, "flux1": 0.3611}
_FLUX_SHIFT = 0.1159


def needed(field: str, why: str, example: str) -> TensorloupeError:
    """Return the error for a value that a folder needs, and that neither shapes nor the family give."""
    cause = f"a diffusers folder needs {field}, {why}."
    return TensorloupeError(cause, f"Give it, such as {example}.", options=[Option("overrides", f"{field}=VALUE")])


class ConfigWriter:
    """Writes the config of one component.

    Args:
        tensors: Its tensors, under diffusers' names.
        family: The family of the pipeline, or None for a lone VAE.
        given: The recipe's fields that have a value.
    """

    def __init__(self, tensors: Tensors, family: Family | None, given: Mapping[str, Any]) -> None:
        self.tensors, self.family, self.given = tensors, family, given

    def config(self, kind: Kind) -> Config:
        """Return the config. Raises `TensorloupeError` if a value is needed, or the tensors are not all there."""
        writers = {"unet": self._unet, "flux": self._flux, "vae": self._vae, "t5": self._t5}
        return writers[kind]() if kind in writers else self._clip(is_open=kind == "open_clip")

    def _shape(self, module: str) -> tuple[int, ...]:
        if f"{module}.weight" not in self.tensors:
            cause = f"there is no {module}, so this is not a layout whose config is known."
            raise TensorloupeError(
                cause, "Export one .safetensors file, and copy the config of its own folder beside it."
            )
        return self.tensors[f"{module}.weight"].shape

    def _count(self, stack: str) -> int:
        pattern = re.compile(re.escape(stack) + r"\.([0-9]{1,4})\.")
        return max((int(match[1]) + 1 for name in self.tensors if (match := pattern.match(name))), default=0)

    def _value(self, field: str, usual: Any, is_usual: bool, example: str) -> Any:
        """Return a field that no shape shows: as it was given or, for a model of its family's usual sizes, as usual."""
        if field not in self.given and not is_usual:
            raise needed(field, "which no shape shows, and these are not the usual sizes of its family", example)
        return self.given.get(field, usual)

    def _unet(self) -> Config:
        levels = range(self._count("down_blocks"))
        widths = [self._shape(f"down_blocks.{level}.resnets.0.conv1")[0] for level in levels]
        depths = [self._count(f"down_blocks.{level}.attentions.0.transformer_blocks") for level in levels]
        middle = "mid_block.attentions.0"
        context = self._shape(f"{middle}.transformer_blocks.0.attn2.to_k")[1]
        resnets = self._count("down_blocks.0.resnets")
        self._require_even_depths(depths, resnets)
        is_usual = (widths[0], context) == _UNET_WIDTHS.get(self.family or "")
        usual_heads = 8 if self.family == "sd1" else [width // HEAD_SIZE for width in widths]
        is_xl = "add_embedding.linear_1.weight" in self.tensors
        config = {
            "_class_name": "UNet2DConditionModel",
            "in_channels": self._shape("conv_in")[1],
            "out_channels": self._shape("conv_out")[0],
            "block_out_channels": widths,
            "down_block_types": ["CrossAttnDownBlock2D" if depth else "DownBlock2D" for depth in depths],
            "up_block_types": ["CrossAttnUpBlock2D" if depth else "UpBlock2D" for depth in reversed(depths)],
            "layers_per_block": resnets,
            # The middle block takes the depth of the last level.
            "transformer_layers_per_block": [depth or 1 for depth in depths[:-1]]
            + [self._count(f"{middle}.transformer_blocks")],
            "cross_attention_dim": context,
            "use_linear_projection": len(self._shape(f"{middle}.proj_in")) == 2,
            "attention_head_dim": self._value("attention_heads", usual_heads, is_usual, "8 or [5, 10, 20]"),
            "norm_num_groups": self._value("norm_groups", 32, is_usual, "32"),
            "sample_size": 128
            if is_xl
            else 96
            if self.given.get("prediction_type") == "v_prediction" and self.family == "sd2"
            else 64,
            "upcast_attention": self.family == "sd2",  # SD 2.1 overflows in float16 without this.
        }
        if is_xl:
            config["addition_embed_type"] = "text_time"
            config["projection_class_embeddings_input_dim"] = width = self._shape("add_embedding.linear_1")[1]
            config["addition_time_embed_dim"] = self._value(
                "size_embedding_width", 256, is_usual and width in (2560, 2816), "256"
            )
        return config

    def _require_even_depths(self, depths: list[int], resnets: int) -> None:
        """Refuse a UNet from which blocks were removed here and there, as they are from distilled ones."""
        expected = {
            f"down_blocks.{level}.attentions.{n}": depth for level, depth in enumerate(depths) for n in range(resnets)
        }
        for level, depth in enumerate(reversed(depths)):
            expected |= {f"up_blocks.{level}.attentions.{n}": depth for n in range(resnets + 1)}
        if depths[-1]:
            expected["mid_block.attentions.0"] = depths[-1]
        for block, depth in expected.items():
            if self._count(f"{block}.transformer_blocks") != depth:
                cause = f"{block} differs in depth from the rest of its level, so the config is not known."
                raise TensorloupeError(
                    cause, "Export one .safetensors file, and copy the config of its own folder beside it."
                )

    def _flux(self) -> Config:
        width, channels = self._shape("x_embedder")
        [head_size] = self._shape("transformer_blocks.0.attn.norm_q")
        return {
            "_class_name": "FluxTransformer2DModel",
            "patch_size": 1,
            "in_channels": channels,
            "out_channels": self._shape("proj_out")[0],
            "num_layers": self._count("transformer_blocks"),
            "num_single_layers": self._count("single_transformer_blocks"),
            "attention_head_dim": head_size,
            "num_attention_heads": width // head_size,
            "joint_attention_dim": self._shape("context_embedder")[1],
            "pooled_projection_dim": self._shape("time_text_embed.text_embedder.linear_1")[1],
            "guidance_embeds": "time_text_embed.guidance_embedder.linear_1.weight" in self.tensors,
            "axes_dims_rope": self._value(
                "rotary_axes", FLUX_ROTARY_AXES, head_size == sum(FLUX_ROTARY_AXES), "[16, 56, 56]"
            ),
        }

    def _vae(self) -> Config:
        levels = range(self._count("encoder.down_blocks"))
        widths = [self._shape(f"encoder.down_blocks.{level}.resnets.0.conv1")[0] for level in levels]
        if self.family is None and "scaling_factor" not in self.given:
            example = "0.18215 for SD 1 and 2, 0.13025 for SDXL, or 0.3611 for FLUX.1"
            raise needed("scaling_factor", "since the VAEs of several families have these shapes", example)
        scaling = self.given.get("scaling_factor") or _SCALING[self.family or ""]
        return {
            "_class_name": "AutoencoderKL",
            "in_channels": self._shape("encoder.conv_in")[1],
            "out_channels": self._shape("decoder.conv_out")[0],
            "latent_channels": (latent := self._shape("decoder.conv_in")[1]),
            "block_out_channels": widths,
            "down_block_types": ["DownEncoderBlock2D"] * len(widths),
            "up_block_types": ["UpDecoderBlock2D"] * len(widths),
            "layers_per_block": self._count("encoder.down_blocks.0.resnets"),
            "norm_num_groups": self._value("norm_groups", 32, widths[:1] == [128], "32"),
            "use_quant_conv": "quant_conv.weight" in self.tensors,
            "use_post_quant_conv": "post_quant_conv.weight" in self.tensors,
            "sample_size": 512 if scaling == _SCALING["sd1"] else 1024,
            "scaling_factor": scaling,
            "shift_factor": self._shift(scaling, latent),
        }

    def _shift(self, scaling: float, latent_channels: int) -> float | None:
        if "shift_factor" in self.given:
            return float(self.given["shift_factor"])
        if scaling == _SCALING["flux1"]:
            return _FLUX_SHIFT
        if latent_channels == 4:
            return None
        raise needed("shift_factor", "which no shape shows", "0.0609 for SD 3")

    def _clip(self, is_open: bool) -> Config:
        vocabulary, width = self._shape("text_model.embeddings.token_embedding")
        projection = self.tensors.get("text_projection.weight")
        return {
            "architectures": ["CLIPTextModelWithProjection" if projection else "CLIPTextModel"],
            "model_type": "clip_text_model",
            "vocab_size": vocabulary,
            "hidden_size": width,
            "intermediate_size": self._shape("text_model.encoder.layers.0.mlp.fc1")[0],
            "num_hidden_layers": self._count("text_model.encoder.layers"),
            "max_position_embeddings": self._shape("text_model.embeddings.position_embedding")[0],
            "num_attention_heads": self._value("text_heads", width // HEAD_SIZE, width in (768, 1024, 1280), "12"),
            "projection_dim": projection.shape[0] if projection else width,
            "hidden_act": "gelu" if is_open else "quick_gelu",
            "layer_norm_eps": 1e-5,
            # With these, as published, transformers pools at the token with the highest number, which ends the text.
            "bos_token_id": 0,
            "pad_token_id": 1,
            "eos_token_id": 2,
        }

    def _t5(self) -> Config:
        attention = "encoder.block.0.layer.0.SelfAttention"
        embedding = "shared" if "shared.weight" in self.tensors else "encoder.embed_tokens"
        vocabulary, width = self._shape(embedding)
        buckets, heads = self._shape(f"{attention}.relative_attention_bias")
        return {
            "architectures": ["T5EncoderModel"],
            "model_type": "t5",
            "vocab_size": vocabulary,
            "d_model": width,
            "d_kv": self._shape(f"{attention}.q")[0] // heads,
            "d_ff": self._shape("encoder.block.0.layer.1.DenseReluDense.wi_0")[0],
            "num_layers": self._count("encoder.block"),
            "num_heads": heads,
            "relative_attention_num_buckets": buckets,
            "feed_forward_proj": "gated-gelu",
        }
