"""What baking has to know of language models: tied heads, saved heads, and the names that llama.cpp gives them."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from tensorloupe.engine.combine.adapter import Change
from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.probes import peft
from tensorloupe.engine.remap.plan import remap_checkpoint
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.weights import casting

HEAD = "lm_head.weight"
_STEP = 1 << 18
_ROUNDING = 1e-6  # The same product of float32 matrices can come out this differently when it is transposed.
_EMBEDDING = re.compile(r"(^|\.)(embed_tokens|wte|word_embeddings|embed_in|shared)\.weight$")
# These multimodal classes have `lm_head` at their top too. Others, such as BLIP's, have it further in.
_CAUSAL = re.compile(
    r"ForCausalLM|LMHeadModel|\b(Gemma(3n?|4)|PaliGemma|Qwen(2|2_5_|3)VL|Qwen3_5|Llava(Next|Onevision)?|Mistral3|"
    r"InternVL|AyaVision|Idefics3|SmolVLM)ForConditionalGeneration"
)
_TASK_CLASSES = {
    "SEQ_CLS": "ForSequenceClassification",
    "TOKEN_CLS": "ForTokenClassification",
    "QUESTION_ANS": "ForQuestionAnswering",
}
_CONV1D = re.compile(r"(c_attn|q_attn|c_proj|c_fc)\.weight$")
_CLASSIFIER = re.compile(r"(score|classifier|classifier\.out_proj)\.weight")


def needs_renaming(model: Checkpoint, adapter: Checkpoint) -> bool:
    """Return whether a model has llama.cpp's names and order of rows, and an adapter has those of transformers."""
    return "token_embd.weight" in model.tensors and any(".layers." in name for name in adapter.tensors)


def renamed(model: Checkpoint) -> Checkpoint:
    """Return a model of llama.cpp as transformers has it, or as it is if the recipe does not know its family."""
    try:
        result = remap_checkpoint(model, "gguf-to-hf", dequantise=True)
    except TensorloupeError:
        return model
    return result.noting("Converted the base to the names of transformers, which the adapter has.")


def stored_inputs_first(tensors: Mapping[str, Tensor]) -> set[str]:
    """Return the linear weights that are stored transposed, as GPT-2's are. Others only share its names."""
    fused = (tensor.shape for name, tensor in tensors.items() if name.endswith("c_attn.weight"))
    return set(filter(_CONV1D.search, tensors)) if any(shape[1:] > shape[:1] for shape in fused) else set()


def embedding_of(tensors: Collection[str]) -> str | None:
    """Return the name of the token embedding, if there is exactly one."""
    names = [name for name in tensors if _EMBEDDING.search(name)]
    return names[0] if len(names) == 1 else None


def is_causal(config: Mapping[str, Any]) -> bool:
    """Return whether a config is that of a language model with a head that predicts the next token."""
    return bool(_CAUSAL.search(str(config.get("architectures"))))


def has_hidden_tie(tensors: Collection[str], config: Mapping[str, Any]) -> bool:
    """Return whether a model that is not causal, such as BERT or T5, has a head that is tied to its embedding."""
    has_head = re.search("MaskedLM|PreTraining|ConditionalGeneration", str(config.get("architectures")))
    is_untied = config.get("tie_word_embeddings") is False or any(name.endswith(HEAD) for name in tensors)
    return bool(has_head) and not is_causal(config) and not is_untied


def with_tied_head(tensors: Mapping[str, Tensor], config: Mapping[str, Any] | None) -> Mapping[str, Tensor]:
    """Return a causal language model's tensors with the head that its file leaves out because it is tied."""
    config = config or {}
    embedding = embedding_of(tensors)
    has_head = any(name.endswith((HEAD, "embed_out.weight")) for name in tensors)
    if has_head or not embedding or not is_causal(config) or config.get("tie_word_embeddings") is False:
        return tensors
    return {**tensors, HEAD: tensors[embedding].named(HEAD)}


def stays_tied(tensors: Mapping[str, Tensor]) -> bool:
    """Return whether a baked head still has the values of the embedding. The first rows nearly always settle it."""
    head, embedding = tensors.get(HEAD), tensors.get(embedding_of(tensors) or "")
    if not (head and embedding and head.shape == embedding.shape):
        return False
    for start in range(0, head.count, _STEP):
        a, b = (casting.cast(each, "float32").flat(start, min(start + _STEP, head.count)) for each in (head, embedding))
        if not abs(a - b).max() <= _ROUNDING * abs(a).max():
            return False
        jobs.breathe()
    return True


def name_of_new(change: Change, config: Mapping[str, Any]) -> str | None:
    """Return the name for a module that PEFT saved whole, such as a new head, or None for any other change."""
    if change.action != "replace" or not change.name.startswith(peft.PREFIX):
        return None
    module = change.name.removeprefix(peft.PREFIX)
    listed = config.get("modules_to_save")
    saved = ["lm_head", "score", "classifier", *(listed if isinstance(listed, list) else ())]
    if not any(f"{name}." in f"{module}." for name in saved) or re.search(r"\.[0-9]+\.", module):
        return None
    has_leaf = change.parts["whole"].name.endswith(f".{change.leaf}")
    return f"{module}.{change.leaf}" if has_leaf else module


def class_for_task(config: Mapping[str, Any], task: Any) -> str | None:
    """Return the class that runs the new head of an adapter for one of PEFT's tasks, if it is not the config's."""
    stated = re.fullmatch(r"\['(\w+?)(For[A-Z]\w+|LMHeadModel|Model)'\]", str(config.get("architectures")))
    ending = _TASK_CLASSES.get(str(task))
    return stated[1] + ending if stated and ending and stated[2] != ending else None


def true_config(
    config: Mapping[str, Any],
    tensors: Mapping[str, Tensor],
    changed: Collection[str],
    before: Mapping[str, Tensor],
    is_still_tied: bool,
) -> tuple[Mapping[str, Any], list[str]]:
    """Return the config under which baked tensors load, and notes on it.

    Args:
        config: The base's config.
        tensors: The baked tensors.
        changed: The names of those that an adapter changed or added.
        before: The base's tensors.
        is_still_tied: Whether the head and the embedding have both changed, and alike.
    """
    updates: dict[str, Any] = {}
    notes = []
    embedding = embedding_of(tensors)
    if not is_still_tied and (embedding in changed or HEAD in changed):
        is_tied = config.get("tie_word_embeddings", HEAD not in before)
        if is_tied and HEAD in tensors and is_causal(config):
            updates["tie_word_embeddings"] = False
            if isinstance(text := config.get("text_config"), Mapping):
                updates["text_config"] = {**text, "tie_word_embeddings": False}
            notes.append(f"The adapter changes the embedding and the head differently, so {HEAD} is no longer tied.")
        elif has_hidden_tie(before, config) and HEAD in changed:
            notes.append(f"The config still ties {HEAD} to the embedding, so transformers 4 would not load its values.")
        elif has_hidden_tie(before, config):
            notes.append("A head that is tied to the embedding changes with it, which the unbaked adapter's does not.")
    if (
        embedding
        and embedding in before
        and "vocab_size" in config
        and tensors[embedding].shape != before[embedding].shape
    ):
        updates["vocab_size"] = len(tensors[embedding])
        notes.append(f"The vocabulary now has {len(tensors[embedding]):,} tokens. Use the adapter's tokenizer with it.")
    for name in filter(_CLASSIFIER.fullmatch, changed):
        labels = config.get("id2label")
        if tensors[name].shape and len(tensors[name]) != (len(labels) if isinstance(labels, Mapping) else 2):
            numbers = range(len(tensors[name]))
            updates["id2label"] = {str(number): f"LABEL_{number}" for number in numbers}
            updates["label2id"] = {f"LABEL_{number}": number for number in numbers}
            notes.append(f"The adapter's head has {len(numbers):,} classes, whose names it does not hold.")
    return ({**config, **updates} if updates else config), notes
