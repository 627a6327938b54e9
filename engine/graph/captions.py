"""What boxes and edges say, and how much room that takes."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

from msgspec import structs

from tensorloupe.engine.core.graph import Graph, ValueType
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.graph.blocks import Block
from tensorloupe.engine.graph.drawing import Box, Family, Key
from tensorloupe.engine.graph.steps import Step
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.text import count_text, number_text, plural, printable, shape_text, shorten

LABEL_SIZE, DETAIL_SIZE = 12, 10  # These are font sizes in pixels.
STEPPER_WIDTH = 96
_LONGEST_LABEL = 40
_LONGEST_LIST = 32
_MOST_STEPS_IN_A_LAYER = 12
_FAMILIES: dict[Family, str] = {
    "attention": r"attention|attn|^(fused)?matmul$|^bmm|einsum",
    "norm": r"norm",
    "linear": r"conv(?!ert)|gemm|linear$(?<!quantizelinear)|matmul|^(add)?mm|dense|fully|embed|lstm|gru|rnn",
    "activation": r"elu|silu|swish|mish|sigmoid|logistic|tanh|soft(max|plus|sign)|^erf|^clip|^clamp",
    "pooling": r"pool|reduce|^mean|^sum|resize|upsample|interpolate|^arg(max|min)|topk",
    "movement": r"shape|view|transpose|permute|squeeze|flatten|concat|^cat|split|chunk|unpack|getitem"
    r"|slice|gather|select|expand|tile|cast|^to$|pad|identity|contiguous|dropout|clone"
    r"|constant|quantize|stack|list|tuple|^t$",
}


@lru_cache(maxsize=1024)
def family_of(operator: str) -> Family:
    """Return what kind of work an operator does, going by its name in any format."""
    name = operator.lower().partition(".")[0]
    return next((family for family, pattern in _FAMILIES.items() if re.search(pattern, name)), "arithmetic")


@lru_cache(maxsize=4096)
def text_width(text: str, size: int, is_bold: bool = False) -> float:
    """Return a width that text stays within in the usual sans-serif fonts. A drawing must not depend on the display."""
    ems = 0.0
    for character in text:
        if character in " .,:;'|!()[]/·›‹ijlftrI":
            ems += 0.35
        elif character in "mwMW…" or character > "\u2e7f":
            ems += 0.95
        else:
            ems += 0.84 if character == "×" else 0.7 if character.isupper() else 0.63
    return ems * size * (1.1 if is_bold else 1)


def safe(text: str, limit: int = _LONGEST_LABEL) -> str:
    """Return a name from a file in a form that fits a box."""
    return shorten(printable(text[: limit + 1]), limit)


def dimensions_text(known: ValueType | None, is_brief: bool = False) -> str:
    """Return a shape such as `batch×?×384`, or "" if nothing is known. A brief one shortens its symbols."""
    if known is None or known.shape is None or (known.shape and not any(known.shape) and 0 not in known.shape):
        return ""
    lengths = [_brief(length) if is_brief and isinstance(length, str) else length for length in known.shape]
    text = "×".join("?" if length is None else str(length) for length in lengths)
    return safe(text, _LONGEST_LABEL if is_brief else 200) or "scalar"


def setting_text(value: object) -> str:
    """Return an attribute or a constant as text. A float has the digits of a float32, and a long list is cut short."""
    if isinstance(value, list | tuple):
        more = f", … ({len(value):,} in all)" if len(value) > _LONGEST_LIST else ""
        return f"[{', '.join(map(setting_text, value[:_LONGEST_LIST]))}{more}]"
    return str(float(f"{value:.7g}")) if isinstance(value, float) else shorten(str(value), 300)


def _brief(symbol: str) -> str:
    if len(symbol) <= 6:
        return symbol
    if not symbol.isidentifier() or re.search("(_dim_|^unk__)[0-9]+$", symbol):  # An exporter has made this name up.
        return "?"
    words = [word for word in symbol.split("_") if word not in ("num", "n", "size", "length", "len", "")] or [symbol]
    return "_".join("seq" if word == "sequence" else word[:8] for word in words[:2])


class Captions:
    """Makes the boxes of one model, with their texts and sizes."""

    def __init__(
        self, graph: Graph, tensors: Mapping[str, Tensor], weights: Mapping[str, Tensor], is_wired: bool
    ) -> None:
        self.graph, self.is_wired = graph, is_wired
        # A node names the stored parts of a quantised weight, but its box gives the weight as it is meant.
        # Its scales and zero points are no parameters, and several weights may share them.
        self.tensors = {**tensors, **weights}
        packed = [weight for weight in jobs.paced(weights.values()) if weight.packing]
        for weight in jobs.paced(packed):
            self.tensors |= {part.name: structs.replace(part, role="buffer") for part in weight.parts[1:]}
        self.tensors |= {weight.parts[0].name: weight for weight in jobs.paced(packed)}
        self._parameters: dict[Block, int] = {}

    def parameters(self, block: Block) -> int:
        """Return how many values a block's weights hold."""
        if block not in self._parameters:
            tensors = {self.tensors[name].name: self.tensors[name] for name in block.weights}.values()
            counted = (tensor for tensor in tensors if tensor.role not in ("buffer", "optimiser"))
            self._parameters[block] = sum(tensor.count for tensor in counted)
        return self._parameters[block]

    def layer_step(self, block: Block) -> Step | None:
        """Return the step that a small block is all about, as a linear layer is about its MatMul."""
        if block.kind == "step":
            return block.steps[0] if block.weights else None
        if block.kind != "scope" or not self.is_wired or len(block.steps) > _MOST_STEPS_IN_A_LAYER:
            return None
        if any(child.name for child in block.children) or not block.weights:
            return None
        matrices = [step for step in block.steps if step.weights and len(self._largest(step).shape) > 1]
        return matrices[0] if len(matrices) == 1 else None

    def _largest(self, step: Step) -> Tensor:
        return max((self.tensors[name] for name in step.weights), key=lambda tensor: tensor.count)

    def box(self, key: Key, block: Block) -> Box:
        """Return the closed box of a block."""
        box = Box(key, "operation", self._label(block), block=block)
        if step := self.layer_step(block):
            operator = safe(step.node.operator) if block.name else ""
            box.detail = f"{operator} {shape_text(self._largest(step).shape)}".strip()
            box.family = self._layer_family(block, step)
        elif block.kind in ("step", "chain"):
            box.detail = _operators(block) if block.name else ""
            families = [family_of(step.node.operator) for step in block.steps]
            box.family = min(families, key=lambda family: (family == "movement", family == "arithmetic"))
        else:
            box.kind, box.detail = "group", self._summary(block)
            box.family = self._group_family(block)
            box.repeats = len(block.children) if block.kind == "repeat" else 1
        return _sized(box)

    def _group_family(self, block: Block) -> Family:
        """Colour a module that is a normalisation or an activation as that operator would be."""
        name = block.name.lower().rpartition(" / ")[2]
        if block.kind == "part" or any(child.name for child in block.children):
            return "group" if any(_names_in(block)) or self.parameters(block) > len(block.steps) else "movement"
        if "norm" in name:
            return "norm"
        return "activation" if re.search("act(ivation|_fn|[0-9]*$)|elu|silu", name) else "group"

    def _layer_family(self, block: Block, step: Step) -> Family:
        family = family_of(step.node.operator)
        if len(self._largest(step).shape) > 1:
            return "linear"
        return family if self.is_wired else "norm" if re.search("norm|bn|ln", block.name.lower()) else "arithmetic"

    def _label(self, block: Block) -> str:
        if block.kind == "repeat":
            name = block.name or (self._label(block.children[0]) if len(block.children[0].steps) < 3 else "")
            return f"{_short_path(name or 'block')} ×{len(block.children)}"
        if block.kind == "part":
            return _part_label(block)
        outputs = block.steps[0].node.outputs
        if block.kind == "step" and outputs and outputs[0] in self.graph.literals:  # This is a flat view's constant.
            value = self.graph.literals[outputs[0]]
            return safe(f"Constant {value if isinstance(value, list) else number_text(value)}", 28)
        return _short_path(block.name) or _operators(block)

    def _summary(self, block: Block) -> str:
        parts = [plural(len(block.steps), "op") if self.is_wired else plural(len(block.weights), "tensor")]
        if module_class := self.graph.classes.get(block.children[0].scope if block.kind == "repeat" else block.scope):
            parts = [safe(module_class, 28)]
        if parameters := self.parameters(block):
            parts.append(f"{count_text(parameters)} params")
        return " · ".join(parts)

    def frame(self, key: Key, block: Block, copy: int) -> Box:
        """Return the open box of a block. Its size is the layout's to set."""
        repeats = len(block.children) if block.kind == "repeat" else 1
        label = "" if block.kind == "chain" else self._label(block)
        return Box(key, "group", label, block=block, repeats=repeats, copy=copy)

    def terminal(self, key: Key, is_input: bool, label: str, names: Sequence[str]) -> Box:
        """Return the box of one of the model's inputs or outputs, or of several like ones."""
        known = {self.graph.values.get(name) for name in names}
        first = known.pop() if len(known) == 1 else None
        dtype = "" if first is None or first.dtype == "unknown" else safe(first.dtype)
        detail = f"{dtype} {dimensions_text(first, is_brief=True)}".strip()
        label = safe(label) + (f" ×{len(names)}" if len(names) > 1 else "")
        return _sized(Box(key, "input" if is_input else "output", label, detail, "terminal", values=tuple(names)))


def tag(key: Key, source: Box, values: Sequence[str]) -> Box:
    """Return the small box that stands in for a distant source."""
    name, block = source.label, source.block
    if block and not block.name:
        last_operator = name.rpartition(" › ")[2]
        if len(block.inputs) == 1 and block.inputs[0].producer is None:
            name = f"{block.inputs[0].name} › {last_operator}"
        elif scope := block.steps[-1].scope:
            name = f"{scope[-1]} / {last_operator}"
    label = f"‹ {safe(name, 26)}"
    return Box(key, "tag", label, values=tuple(values), width=round(text_width(label, DETAIL_SIZE)) + 14, height=16)


def heading_widths(frame: Box) -> tuple[float, float]:
    """Return the room that a frame needs for its label, and for its stepper."""
    return text_width(frame.label, LABEL_SIZE, True) + 32, STEPPER_WIDTH if frame.repeats > 1 else 0


def _operators(block: Block) -> str:
    return safe(" › ".join(step.node.operator.partition(".")[0] or step.node.name for step in block.steps[:8]), 48)


def _part_label(part: Block) -> str:
    """Name a part by its first and last modules or, if it has none, by the operators that say most about it."""
    if names := [name.partition(" / ")[0] for name in _names_in(part)]:
        return " … ".join(safe(name, 20) for name in dict.fromkeys((names[0], names[-1])))
    counts = Counter(step.node.operator.partition(".")[0] for step in jobs.paced(part.steps))
    telling = list(_FAMILIES)[:-1]
    operators = sorted(
        counts, key=lambda name: (family_of(name) not in telling, family_of(name) == "movement", -counts[name])
    )
    return safe(", ".join(operators[:2]), 34) + ", …" * (len(operators) > 2)


def _names_in(part: Block) -> Iterator[str]:
    for child in part.children:
        if child.kind == "part":
            yield from _names_in(child)
        elif child.name:
            yield child.name


def _short_path(name: str) -> str:
    """Return a name such as `a / b / c` without as many of its middle parts as have to go."""
    parts = name.split(" / ")
    if len(name) > _LONGEST_LABEL and len(parts) > 2:
        name = f"{parts[0]} / … / {parts[-1]}"
    return safe(name)


def _sized(box: Box) -> Box:
    label_width = text_width(box.label, LABEL_SIZE, is_bold=bool(box.detail)) + (12 if box.kind == "group" else 0)
    width = max(label_width, text_width(box.detail, DETAIL_SIZE), 72 if box.detail else 28) + 22
    box.width, box.height = 2 * round(width / 2), 36 if box.detail else 22
    return box
