import transformers
from safetensors.torch import save_model


def test_the_other_architectures_of_a_layout_are_a_click_away(user):
    config = transformers.LlamaConfig(num_hidden_layers=1, hidden_size=32, intermediate_size=48, vocab_size=99)
    save_model(transformers.LlamaForCausalLM(config), "bare.safetensors")
    user.open("bare.safetensors")
    page = user.tab("Overview").page
    assert "transformers/llama, the likeliest of" in page.toPlainText() and "granite" not in page.toPlainText()
    anchor = page.document().find("Show").charFormat().anchorHref()
    user.workspace(page.links[int(anchor.removeprefix("#"))])
    assert "granite" in page.toPlainText()
