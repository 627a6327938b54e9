"""The models that people's folders hold and that no library has a class for."""

from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import save_file

from tensorloupe.engine import Checkpoint, Tensor, identify, open_checkpoint, scan_paths
from tensorloupe.engine.core.sources.base import Missing
from tensorloupe.engine.library.listing import word_matches
from tensorloupe.engine.probes.loading import how_to_load

CONV = (3, 3)
OLD_ESRGAN = {"model.0.weight": (64, 3, *CONV), "model.1.sub.0.RDB1.conv1.0.weight": (32, 64, *CONV)}
REAL_ESRGAN = {"body.0.rdb1.conv1.weight": (32, 64, *CONV), "conv_up2.weight": (64, 64, *CONV)}
SWINIR = {
    "conv_first.weight": (60, 3, *CONV),
    "layers.0.residual_group.blocks.0.attn.relative_position_bias_table": (225, 6),
}
YOLO = {"model.0.conv.weight": (16, 3, *CONV), "model.2.m.0.cv1.conv.weight": (16, 16, *CONV)}
YOLO |= {"model.2.cv1.conv.weight": (32, 32, 1, 1), "model.22.dfl.conv.weight": (1, 16, 1, 1)}
LLLITE = "lllite_unet_input_blocks_4_1_transformer_blocks_0_attn1_to_q"


def described(shapes, **more):
    tensors = {name: Tensor(name, "float16", shape, Missing(name)) for name, shape in shapes.items()}
    return Checkpoint(path=Path("m"), format="safetensors", tensors=tensors, **more)


@pytest.mark.parametrize(
    ("shapes", "kind", "title"),
    [
        (OLD_ESRGAN | {"model.10.weight": (3, 64, *CONV)}, "upscaler", "ESRGAN upscaler, 4×"),
        (OLD_ESRGAN | {"model.7.weight": (3, 64, *CONV)}, "upscaler", "ESRGAN upscaler, 2×"),
        (OLD_ESRGAN | {"model.16.weight": (3, 64, *CONV)}, "upscaler", "ESRGAN upscaler, scale not known"),
        (REAL_ESRGAN | {"conv_first.weight": (64, 12, *CONV)}, "upscaler", "Real-ESRGAN upscaler, 2×"),
        (SWINIR | {"upsample.0.weight": (27, 60, *CONV)}, "upscaler", "SwinIR upscaler, 3×"),
        (YOLO | {"model.22.proto.cv1.conv.weight": (8, 8, *CONV)}, "vision-model", "YOLOv8 segmenter"),
        ({"v.blk.0.attn_q.weight": (8, 8), "mm.0.weight": (16, 8)}, "vision-model", "Vision projector"),
        (
            {f"{LLLITE}.{part}.0.weight": (8, 8) for part in ("conditioning1", "down", "mid", "up")},
            "controlnet",
            "ControlNet-LLLite for SDXL",
        ),
        (
            {"enc_p.emb_phone.weight": (192, 256), "emb_g.weight": (109, 256), "dec.ups.0.bias": (8,)},
            "audio-model",
            "RVC v1 voice",
        ),
    ],
)
def test_signatures(shapes, kind, title):
    identity = identify(described(shapes))
    assert (identity.kind, identity.title) == (kind, title)


@pytest.mark.parametrize(
    ("module", "down", "up"),
    [("blk.{}.attn_q.weight", (4, 64), (32, 4)), ("model.layers.{}.self_attn.q_proj", (64, 4), (4, 32))],
    ids=["gguf", "mlx"],
)
def test_adapters_of_gguf_and_mlx_have_their_true_rank(module, down, up):
    shapes = {f"{module.format(n)}.lora_{part}": shape for n in range(4) for part, shape in (("a", down), ("b", up))}
    identity = identify(described(shapes))
    assert (identity.kind, identity.algorithm, identity.rank) == ("adapter", "lora", 4)


def test_class_names_come_from_a_pickled_module_an_export_or_a_config():
    network = torch.nn.Linear(2, 2)
    network.names = {0: "cat", 1: "dog"}
    torch.save({"model": network}, "best.pt")
    assert identify("best.pt").labels == ("cat", "dog")
    assert identify(described(YOLO, metadata={"names": str({0: "cat", 1: "hen's egg"})})).labels == ("cat", "hen's egg")
    assert identify(described(YOLO, config={"id2label": {"0": "LABEL_0"}})).labels == ()


def test_an_optimiser_s_state_is_called_that_and_a_plain_array_is_no_embedding():
    layer = torch.nn.Linear(3, 3)
    optimiser = torch.optim.AdamW(layer.parameters())
    layer(torch.ones(3)).sum().backward()
    optimiser.step()
    torch.save(optimiser.state_dict(), "optimizer.pt")
    assert identify("optimizer.pt").title == "Optimiser state (Adam)"
    np.save("vector.npy", np.ones(768, np.float32))
    assert identify("vector.npy").kind == "unknown"


def test_the_filter_takes_people_s_words_and_the_documented_values():
    save_file(
        {f"lora_unet_a{n}.lora_{part}.weight": torch.ones(4, 4) for n in "01" for part in ("up", "down")},
        "x.safetensors",
    )
    [entry] = scan_paths("x.safetensors")
    found = [word for word in ("kind:LoRA", "kind:adapter", "kind:checkpoint") if word_matches(word, Path("x"), entry)]
    assert found == ["kind:LoRA", "kind:adapter"]


def test_a_model_without_a_family_is_filed_under_its_architecture():
    config = transformers.DistilBertConfig(dim=8, hidden_dim=12, n_layers=2, n_heads=2, vocab_size=30)
    transformers.DistilBertModel(config).save_pretrained("m")
    [entry] = scan_paths("m")
    assert not entry.identity.candidates
    found = [word for word in ("family:distilbert", "family:bert") if word_matches(word, Path("m"), entry)]
    assert found == ["family:distilbert"]


def test_weights_that_fit_several_architectures_are_filed_under_each():
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    transformers.HubertModel(transformers.HubertConfig(**sizes)).save_pretrained("m")
    Path("m/config.json").unlink()
    [entry] = scan_paths("m")
    assert all(word_matches(word, Path("m"), entry) for word in ("family:hubert", "family:wav2vec2"))


def test_the_loading_lines_run_and_a_bare_state_dict_is_offered_a_config():
    config = transformers.BertConfig(hidden_size=8, intermediate_size=12, num_hidden_layers=2, num_attention_heads=2)
    transformers.BertForSequenceClassification(config).save_pretrained("it's mine")
    checkpoint = open_checkpoint("it's mine")
    scope = {}
    exec(how_to_load(checkpoint, identify(checkpoint)).lines, scope)
    assert type(scope["model"]) is transformers.BertForSequenceClassification
    bare = open_checkpoint(Path("it's mine/model.safetensors").rename("bare.safetensors"))
    assert how_to_load(bare, identify(bare)).needs_config


def test_the_loading_lines_have_the_head_that_the_config_names_if_it_is_tied():
    transformers.GPT2Model(transformers.GPT2Config(n_embd=8, n_layer=2, n_head=2, vocab_size=30)).save_pretrained("m")
    config = Path("m/config.json")
    config.write_text(config.read_text().replace("GPT2Model", "GPT2LMHeadModel"))
    assert "GPT2LMHeadModel.from" in how_to_load(open_checkpoint("m"), identify("m")).lines
    config.write_text(config.read_text().replace("GPT2LMHeadModel", "GPT2ForSequenceClassification"))
    assert "GPT2Model.from" in how_to_load(open_checkpoint("m"), identify("m")).lines


def resnet18(head):
    shapes = {"conv1.weight": (64, 3, 7, 7), "bn1.weight": (64,), "bn1.bias": (64,)}
    for stage, (before, width) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        layers = [
            (f"{b}.conv{n}", f"{b}.bn{n}", before if (b, n) == (0, 1) else width, 3) for b in (0, 1) for n in (1, 2)
        ]
        for conv, norm, inputs, size in layers + [("0.downsample.0", "0.downsample.1", before, 1)] * (stage > 1):
            shapes[f"layer{stage}.{conv}.weight"] = width, inputs, size, size
            shapes |= {f"layer{stage}.{norm}.{part}": (width,) for part in ("weight", "bias")}
    shapes |= {f"{head}.weight": (7, 512), f"{head}.bias": (7,)}
    return {key: torch.zeros(()).expand(shape) for key, shape in shapes.items()}


def test_the_loading_lines_leave_out_an_averaged_copy():
    state = resnet18("fc")
    both = {f"{prefix}.{key}": tensor for prefix in ("model", "model_ema") for key, tensor in state.items()}
    torch.save({"state_dict": both}, "m.ckpt")
    lines = how_to_load(open_checkpoint("m.ckpt"), identify("m.ckpt")).lines.splitlines()
    scope = {"open_checkpoint": open_checkpoint}
    exec("\n".join(line for line in lines if line.startswith("state =")), scope)
    assert scope["state"].keys() == state.keys()


@pytest.mark.parametrize(("name", "is_other"), [("fc", False), ("fc.1", True)])
def test_the_loading_lines_say_when_a_head_is_not_the_librarys(name, is_other):
    torch.save(resnet18(name), "m.pth")
    lines = how_to_load(open_checkpoint("m.pth"), identify("m.pth")).lines
    assert "'resnet18', num_classes=7" in lines and ("strict=False" in lines) == is_other
