"""Giving a graph's anonymous weights the names and the orientation that they had in torch."""

from tensorloupe.engine.core import ops
from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.remap.remapped import Made, Remapped
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import Option, TensorloupeError
from tensorloupe.engine.support.text import plural, some

RULE = "[recover_names]"


def with_recovered_names(source: Remapped, opened: Checkpoint) -> Remapped:
    """Return a plan with its anonymous weights renamed and turned as `opened.recovered` says, and without constants.

    Raises:
        TensorloupeError: No weight is anonymous, or an anonymous one is still quantised.
    """
    recovered = opened.recovered
    codes = {opened.weights[name].parts[0].name for name in recovered if opened.weights[name].packing}
    if stored := [name for name, tensor in source.tensors.items() if name in codes and not tensor.packing]:
        cause = f"{some(stored)} are quantised, and their codes have no place in torch's layers."
        raise TensorloupeError(cause, "Dequantise them.", options=[Option("dequantise")])
    if recovered.keys().isdisjoint(source.tensors):
        raise TensorloupeError("no tensor has a name to recover from a graph.", "Export it without this step.")
    made: list[Made] = []
    constants, unknown, renamed, turned = [], list[str](), list[str](), 0
    for name, tensor in jobs.paced(source.tensors.items()):
        meaning = recovered.get(name)
        if meaning is None:
            made.append((tensor, [name], ""))
        elif not meaning.name:
            constants.append(name)
        else:
            tensor = ops.permute(tensor.values, (1, 0)) if meaning.is_transposed else tensor
            made.append((tensor.named(meaning.name), [name], RULE))
            (renamed if meaning.is_parameter else unknown).append(meaning.name)
            turned += meaning.is_transposed
    notes = [f"Recovered {plural(len(renamed), 'name')} from the graph, and transposed {turned:,} of those weights."]
    if constants:
        notes.append(f"Left out {plural(len(constants), 'small constant')} of the graph: {some(constants)}.")
    if unknown:
        notes.append(f"The graph shows only the module of {some(unknown)}, whose values are as it stores them.")
    if not opened.own_names and any(len(source.tensors[old].shape) > 2 for _, (old,), rule in made if rule):
        notes.append("A convolution loses its name when the exporter folds a norm into it. That cannot be undone.")
    return source.replaced(made).noting(*notes)
