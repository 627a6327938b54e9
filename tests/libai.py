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


def _embedded(tensors, prefix, tokens, ids, first=0):
    return (
        tensors[f"{prefix}{tokens}.weight"][ids]
        + tensors[f"{prefix}position_embeddings.weight"][first:][: ids.shape[1]]
    )


def masked_lm(tensors, config, ids, prefix, head, first_position=0):
    """BERT and RoBERTa. `head` names the dense layer and norm, and the bias after them."""
    layers = Layers(tensors, config["num_attention_heads"], config["layernorm_eps"])
    x = _embedded(tensors, f"{prefix}embeddings.", "vocab_embeddings", ids, first_position)
    x = x + tensors[f"{prefix}embeddings.tokentype_embeddings.weight"][0]
    for number in range(config["hidden_layers"]):
        x = layers.block(f"{prefix}encoders.{number}", x, residual_after_norm=config["apply_residual_post_layernorm"])
    x = layers.norm(
        f"{head[0]}.layernorm", F.gelu(layers.linear(f"{head[0]}.dense", layers.norm(f"{prefix}final_layernorm", x)))
    )
    return F.linear(x, tensors[f"{prefix}embeddings.vocab_embeddings.weight"], tensors[f"{head[1]}.lm_logits.bias"])


def gpt2(tensors, config, ids):
    layers = Layers(tensors, config["num_attention_heads"], config["layernorm_epsilon"])
    x = _embedded(tensors, "GPT_model.embeddings.", "token_embeddings", ids)
    for number in range(config["hidden_layers"]):
        x = layers.block(f"GPT_model.transformer.layers.{number}", x, causal=True)
    return (
        layers.norm("GPT_model.transformer.layernorm_f", x) @ tensors["GPT_model.embeddings.token_embeddings.weight"].T
    )
