import pytest
import torch
from helpers import small_vit
from safetensors.torch import save_file

from tensorloupe.engine import identify, open_checkpoint
from tensorloupe.engine.probes import model_size

TO_K = "mid_block.attentions.0.transformer_blocks.0.attn2.to_k"
KOHYA = "lora_unet_" + TO_K.replace(".", "_")
CONV = "lora_unet_down_blocks_0_resnets_0_conv1"


def identity(shapes, **scalars):
    tensors = {name: torch.zeros(shape, dtype=torch.float16) for name, shape in shapes.items()}
    torch.save(tensors | {name: torch.tensor(value).bfloat16() for name, value in scalars.items()}, "m.pt")
    return identify(open_checkpoint("m.pt"))


def lora(stem, width, out=320, rank=4):
    return {f"{stem}.lora_down.weight": (rank, width), f"{stem}.lora_up.weight": (out, rank)}


@pytest.mark.parametrize(("width", "family"), [(768, "sd1"), (1024, "sd2"), (2048, "sdxl"), (1280, "sdxl-refiner")])
@pytest.mark.parametrize(
    ("down", "up"),
    [
        (f"{KOHYA}.lora_down.weight", f"{KOHYA}.lora_up.weight"),
        (f"unet.{TO_K}.lora_A.weight", f"unet.{TO_K}.lora_B.weight"),
        (f"base_model.model.{TO_K}.lora_A.default.weight", f"base_model.model.{TO_K}.lora_B.default.weight"),
        (f"unet.{TO_K}.lora.down.weight", f"unet.{TO_K}.lora.up.weight"),
        (f"{TO_K[:-4]}processor.to_k_lora.down.weight", f"{TO_K[:-4]}processor.to_k_lora.up.weight"),
        ("diffusion_model.middle_block.1.transformer_blocks.0.attn2.to_v.lora_A.weight", "x.alpha"),
    ],
)
def test_every_dialect(width, family, down, up):
    found = identity({down: (8, width), up: (320, 8)})
    assert (found.kind, found.family, found.algorithm, found.rank) == ("adapter", family, "lora", 8)
    assert found.token_vector_length == width and down in [evidence.tensor for evidence in found.evidence]


@pytest.mark.parametrize(
    ("parts", "algorithm", "rank"),
    [
        ({"lora_down.weight": (4, 768), "lora_up.weight": (320, 4), "dora_scale": (1, 768)}, "dora", 4),
        ({"hada_w1_a": (320, 4), "hada_w1_b": (4, 768), "hada_w2_a": (320, 4), "hada_w2_b": (4, 768)}, "loha", 4),
        ({"lokr_w1": (8, 8), "lokr_w2": (40, 96)}, "lokr", None),
        ({"lokr_w1_a": (8, 2), "lokr_w1_b": (2, 8), "lokr_w2": (40, 96)}, "lokr", 2),
        ({"lokr_w1": (8, 8), "lokr_w2_a": (40, 4), "lokr_w2_b": (4, 96)}, "lokr", 4),
        ({"diff": (320, 768), "diff_b": (320,)}, "diff", None),
    ],
)
def test_every_algorithm_shows_the_context_width(parts, algorithm, rank):
    found = identity({f"{KOHYA}.{part}": shape for part, shape in parts.items()})
    assert (found.algorithm, found.rank, found.token_vector_length) == (algorithm, rank, 768)


def test_tucker_convolutions():
    tucker = {f"{CONV}.lora_down.weight": (4, 320, 1, 1), f"{CONV}.lora_mid.weight": (4, 4, 3, 3)}
    assert identity(lora(KOHYA, 768) | tucker).algorithm == "locon"
    loha = {f"{CONV}.hada_t1": (4, 4, 3, 3), f"{CONV}.hada_w1_a": (4, 320), f"{CONV}.hada_w1_b": (4, 320)}
    assert (identity(loha).algorithm, identity(loha).rank) == ("loha", 4)


def test_the_time_embedding_is_not_taken_for_the_context():
    found = identity(lora("lora_unet_down_blocks_0_resnets_0_time_emb_proj", 1280) | lora(KOHYA, 768))
    assert found.token_vector_length == 768


def test_text_encoders_alone():
    attention = "text_model_encoder_layers_0_self_attn_q_proj"
    both = identity(lora(f"lora_te1_{attention}", 768, 768) | lora(f"lora_te2_{attention}", 1280, 1280))
    assert (both.candidates, both.token_vector_length) == (("sdxl", "sd3"), 2048)
    assert identity(lora("lora_te_layers_0_self_attn_q_proj", 1024, 1024)).family is None  # not CLIP


def test_alpha_is_shared_or_not_given():
    shapes = lora(KOHYA, 768) | lora(KOHYA[:-1] + "v", 768)
    assert identity(shapes, **{f"{KOHYA}.alpha": 2.0, f"{KOHYA[:-1]}v.alpha": 2.0}).alpha == 2
    assert identity(shapes, **{f"{KOHYA}.alpha": 2.0, f"{KOHYA[:-1]}v.alpha": 1.0}).alpha is None


def test_vit_and_its_parameters():
    model = small_vit()
    save_file(model.state_dict(), "m")
    checkpoint = open_checkpoint("m")
    assert (identify(checkpoint).family, identify(checkpoint).facts["layers"]) == ("vit", 2)
    assert model_size.count(checkpoint).parameters == model.num_parameters()
