"""Forward passes in LiBai's layout, to prove a conversion by what the model computes."""

import torch
import torch.nn.functional as F


class Layers:
    def __init__(self, tensors, heads, eps, activation=F.gelu):
        self.tensors, self.heads, self.eps, self.activation = tensors, heads, eps, activation

    def linear(self, name, x):
        return F.linear(x, self.tensors[f"{name}.weight"], self.tensors[f"{name}.bias"])

    def norm(self, name, x):
        return F.layer_norm(x, x.shape[-1:], self.tensors[f"{name}.weight"], self.tensors[f"{name}.bias"], self.eps)

    def block(self, name, x, causal=False, residual_after_norm=False):
        normed = self.norm(f"{name}.input_layernorm", x)
        fused = self.linear(f"{name}.self_attention.query_key_value", normed).unflatten(-1, (self.heads, -1))
        mixed = F.scaled_dot_product_attention(*fused.transpose(1, 2).chunk(3, -1), is_causal=causal)
        attended = self.linear(f"{name}.self_attention.dense", mixed.transpose(1, 2).flatten(2))
        x = (normed if residual_after_norm else x) + attended
        normed = self.norm(f"{name}.post_attention_layernorm", x)
        hidden = self.activation(self.linear(f"{name}.mlp.dense_h_to_4h", normed))
        return (normed if residual_after_norm else x) + self.linear(f"{name}.mlp.dense_4h_to_h", hidden)


def vit(tensors, config, pixels, eps=1e-12):
    layers = Layers(tensors, config["num_heads"], eps)
    x = F.conv2d(pixels, tensors["patch_embed.proj.weight"], tensors["patch_embed.proj.bias"], config["patch_size"])
    x = torch.cat([tensors["cls_token"].expand(len(x), -1, -1), x.flatten(2).transpose(1, 2)], 1) + tensors["pos_embed"]
    for number in range(config["depth"]):
        x = layers.block(f"blocks.{number}", x)
    return layers.linear("head", layers.norm("norm", x)[:, 0])
