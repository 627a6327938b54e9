"""Small models, and adapters for them that the reference libraries make."""

import diffusers
import peft
import torch
import transformers
from diffusers.loaders import single_file_utils
from helpers import randomised

from tensorloupe.engine.weights import layouts

TOKENS = torch.tensor([[1, 5, 9, 2, 7]])


def llama(**changes):
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 4, "num_key_value_heads": 2}
    torch.manual_seed(0)
    config = transformers.LlamaConfig(vocab_size=30, num_hidden_layers=2, **sizes | changes)
    return randomised(transformers.LlamaForCausalLM(config))


def gpt2():
    torch.manual_seed(0)
    return randomised(
        transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=30, n_embd=16, n_layer=1, n_head=2))
    )


SIZES = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2, "num_hidden_layers": 1}


def gemma3():
    text = {**SIZES, "vocab_size": 30, "num_key_value_heads": 2, "head_dim": 8}
    config = transformers.Gemma3Config(text_config=text, vision_config={**SIZES, "image_size": 28, "patch_size": 14})
    torch.manual_seed(0)
    return randomised(transformers.Gemma3ForConditionalGeneration(config))


def neox():
    torch.manual_seed(0)
    return randomised(transformers.GPTNeoXForCausalLM(transformers.GPTNeoXConfig(vocab_size=30, **SIZES)))


def bert():
    torch.manual_seed(0)
    return randomised(transformers.BertForMaskedLM(transformers.BertConfig(vocab_size=30, **SIZES)))


def t5():
    config = transformers.T5Config(vocab_size=30, d_model=16, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
    torch.manual_seed(0)
    return randomised(transformers.T5ForConditionalGeneration(config))


def bart():
    sizes = {"encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
    torch.manual_seed(0)
    return randomised(
        transformers.BartForConditionalGeneration(transformers.BartConfig(vocab_size=30, d_model=16, **sizes))
    )


def unet():
    down, up = ["CrossAttnDownBlock2D", "DownBlock2D"], ["UpBlock2D", "CrossAttnUpBlock2D"]
    sizes = {"block_out_channels": (8, 16), "norm_num_groups": 4, "cross_attention_dim": 8, "attention_head_dim": 2}
    torch.manual_seed(0)
    return randomised(diffusers.UNet2DConditionModel(down_block_types=down, up_block_types=up, **sizes))


def flux():
    sizes = {"attention_head_dim": 8, "num_attention_heads": 2, "joint_attention_dim": 8, "pooled_projection_dim": 8}
    torch.manual_seed(0)
    model = diffusers.FluxTransformer2DModel(
        in_channels=4, num_layers=1, num_single_layers=1, axes_dims_rope=(2, 2, 4), **sizes
    )
    return randomised(model)


def clip():
    sizes = {"hidden_size": 8, "intermediate_size": 12, "num_hidden_layers": 1, "num_attention_heads": 2}
    torch.manual_seed(0)
    return randomised(transformers.CLIPTextModel(transformers.CLIPTextConfig(vocab_size=30, **sizes)))


def output(model):
    """What a model makes of a fixed input."""
    kind = type(model.get_base_model() if isinstance(model, peft.PeftModel) else model).__name__
    torch.manual_seed(1)
    with torch.no_grad():
        if "UNet" in kind:
            return model.eval()(torch.randn(1, 4, 8, 8), 3, torch.randn(1, 2, 8))[0]
        if "Flux" in kind:
            inputs = torch.randn(1, 3, 4), torch.randn(1, 2, 8), torch.randn(1, 8), torch.tensor([0.5])
            return model.eval()(*inputs, img_ids=torch.rand(3, 3), txt_ids=torch.rand(2, 3))[0]
        if kind.startswith(("T5", "Bart")):
            return model.eval()(input_ids=TOKENS, decoder_input_ids=TOKENS)[0]
        return model.eval()(torch.randn(1, 3, 16, 16) if "ViT" in kind else TOKENS)[0]


def assert_same_output(model, expected):
    found = output(model)
    assert (found - expected).abs().max() <= 2e-4 * expected.abs().max()


def adapted(model, config, folder="adapter"):
    """Save a model as `base`, give it an adapter with random values, and save that too."""
    model.save_pretrained("base")
    result = peft.get_peft_model(model, config)
    with torch.no_grad():
        for parameter in result.parameters():
            if parameter.requires_grad:
                parameter += torch.randn_like(parameter) / 4
    result.save_pretrained(folder)
    return result


def tuned(model, takes=lambda name: True):
    """Give each of a model's weight matrices an update of rank 2."""
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if weight.dim() > 1 and name.endswith(".weight") and takes(name):
                weight += (torch.randn(len(weight), 2) @ torch.randn(2, weight[0].numel())).view_as(weight) / 20
    return model


def kohya(stem, shape, rank=2, alpha=1.0):
    """A module's tensors, and its update."""
    down, up = torch.randn(rank, *shape[1:]) / 3, torch.randn(shape[0], rank, *[1] * (len(shape) - 2)) / 3
    tensors = {f"{stem}.lora_down.weight": down, f"{stem}.lora_up.weight": up, f"{stem}.alpha": torch.tensor(alpha)}
    return tensors, (up.flatten(1) @ down.flatten(1)).reshape(shape) * alpha / rank


def single_file_unet(model):
    """A UNet's tensors under their original names, which diffusers' own converter confirms."""
    tensors = model.state_dict()
    inner = ["0.op", "1.conv", "2.conv", "0.in_layers.0", "0.in_layers.2", "0.out_layers.0", "0.out_layers.3"]
    inner += ["0.emb_layers.1", "0.skip_connection"]
    inner += {"1." + name.split(".", 4)[4].rpartition(".")[0] for name in tensors if "ks.0.attentions" in name}
    modules = [f"{side}_blocks.{n}.{name}" for side in ("input", "output") for n in range(6) for name in inner]
    modules += [f"middle_block.{name}" for name in inner] + [f"middle_block.2{name[1:]}" for name in inner[3:9]]
    modules += ["input_blocks.0.0", "time_embed.0", "time_embed.2", "out.0", "out.2"]
    modules = [name for name in modules if ".op" not in name or name == "input_blocks.3.0.op"]
    modules = [name for name in modules if not name.endswith(".conv") or name == "output_blocks.2.1.conv"]
    found = {name: other.modules[0] for name in modules if (other := layouts.counterpart(name, (1,)))}
    result = {
        f"model.diffusion_model.{old}.{leaf}": tensors[f"{new}.{leaf}"].clone()
        for old, new in found.items()
        for leaf in ("weight", "bias")
        if f"{new}.{leaf}" in tensors
    }
    back = single_file_utils.convert_ldm_unet_checkpoint(dict(result), dict(model.config))
    assert back.keys() == tensors.keys() and all(torch.equal(back[name], tensors[name]) for name in tensors)
    return result
