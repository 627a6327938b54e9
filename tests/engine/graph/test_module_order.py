"""A file with sorted names is drawn in the order in which its library runs the modules."""

import pytest
import torch
import transformers

from tensorloupe.engine import open_checkpoint
from tensorloupe.engine.graph.modules import graph_of_modules

SIZES = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
TEXT = SIZES | {"vocab_size": 50, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
IMAGE = SIZES | {"image_size": 16, "patch_size": 8}
MODELS = {
    "LlamaForCausalLM": TEXT,
    "Gemma2ForCausalLM": TEXT | {"num_key_value_heads": 2, "head_dim": 8},
    "DistilBertForMaskedLM": TEXT,
    "DistilBertForSequenceClassification": TEXT,
    "CLIPVisionModelWithProjection": IMAGE,
    "Dinov2ForImageClassification": IMAGE,
}


@pytest.mark.parametrize("name", MODELS)
def test_modules_are_in_the_order_in_which_they_run(name):
    model_class = getattr(transformers, name)
    model = model_class(model_class.config_class(**MODELS[name]))
    model.save_pretrained("m")
    ran = []
    for path, module in model.named_modules():
        module.register_forward_pre_hook(lambda *_, path=path: ran.append(path))
    model(torch.ones(1, 3, 16, 16) if MODELS[name] is IMAGE else torch.tensor([[1, 5, 2]]))
    drawn = [node.name for node in graph_of_modules(open_checkpoint("m").tensors).nodes if node.name in ran]
    assert len(drawn) > 10 and drawn == sorted(drawn, key=ran.index)
