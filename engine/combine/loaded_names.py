"""The names that modules have once transformers 5 has loaded them. PEFT goes by those, and not by the file's."""

import re
from collections.abc import Mapping
from typing import Any

_ATTENTION = (
    (r"attention\.(?:attention|self)\.(?=query|key|value)(.)[a-z]+$", r"attention.\1_proj"),
    (r"attention\.output\.dense$", "attention.o_proj"),
)
_MLP = ((r"intermediate\.dense$", "mlp.fc1"), (r"output\.dense$", "mlp.fc2"))
_AROUND_A_LANGUAGE_MODEL = (
    (r"^language_model\.lm_head", "lm_head"),
    (r"^language_model\.model\.", "language_model."),
    (r"_tower\.vision_model\.", "_tower."),
    (r"^(?!model\.|lm_head)", "model."),
)
_QWEN2_VL = ((r"^model\.(?!language_model|visual)", "model.language_model."), (r"^visual\.", "model.visual."))

# Each pattern for a model's class has the renamings that apply to it, in order.
_RENAMINGS = {
    r"(ViT|ViTMAE|ViTMSN|DeiT|Beit|AST|IJepa|Vivit)(Model|For)": ((r"encoder\.layer\.", "layers."), *_ATTENTION, *_MLP),
    r"Swin(Model|For)": (*_ATTENTION, *_MLP),
    r"Dinov2": _ATTENTION,
    r"(Llava(Next|NextVideo|Onevision)?|VipLlava|VideoLlava|PaliGemma|Gemma3|Mistral3|Mllama|InternVL|AyaVision|"
    r"GotOcr2|Qwen2Audio|Voxtral|GraniteSpeech)ForConditionalGeneration": _AROUND_A_LANGUAGE_MODEL,
    r"Qwen2(_5_)?VLForConditionalGeneration": _QWEN2_VL,
    r"(CLIP|Siglip2?)(Text|Vision)Model$": ((r"^(text|vision)_model\.", ""),),
    r"GPTNeoXForCausalLM": ((r"^embed_out$", "lm_head"),),
    r"GPT2LMHeadModel": ((r"^(?=h\.|wte|wpe)", "transformer."),),
}


def in_transformers(path: str, config: Mapping[str, Any]) -> str:
    """Return the path that a module of a file has in the class that its config names."""
    classes = config.get("architectures")
    name = str(classes[0]) if classes and isinstance(classes, list) else ""
    for pattern, replacement in next((steps for kind, steps in _RENAMINGS.items() if re.match(kind, name)), ()):
        path = re.sub(pattern, replacement, path)
    return path
