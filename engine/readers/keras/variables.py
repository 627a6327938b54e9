"""What Keras's variables are, where a file only numbers them: `layers/dense_1/vars/0`."""

import re
from collections import Counter
from collections.abc import Mapping

from tensorloupe.engine.core.tensor import Role, Tensor
from tensorloupe.engine.support import jobs

_CONTAINERS = ("layers", "_layers", "_operations", "_layer_checkpoint_dependencies")
_OPTIMISER = re.compile(r"(\w*_)?optimizer(_weights)?/")
_METRICS = re.compile(r"_?(compile_)?metrics[/\\]")
_STATISTICS = re.compile(r"(moving|running)_(mean|variance|std)(_\d+)?(:0)?$")
_STATISTICS_NAMES = ("moving_mean", "moving_variance")
# A layer saves its variables in this order, by a pattern for its class or its attribute, and by their number.
_ORDERS: dict[str, list[tuple[str, ...]]] = {
    "batch_normalization": [("gamma", "beta", *_STATISTICS_NAMES), _STATISTICS_NAMES],
    r"\w*(layer|group)_?norm(alization)?": [("gamma", "beta")],
    r"\w*embedding": [("embeddings",)],
    r"\w*cell": [("kernel", "recurrent_kernel", "bias"), ("kernel", "recurrent_kernel")],
    r"separable_conv\dd": [("depthwise_kernel", "pointwise_kernel", "bias"), ("depthwise_kernel", "pointwise_kernel")],
    r"\w*dense|(depthwise_)?conv\dd(_transpose)?": [("kernel", "bias"), ("kernel",)],
}


def own_names(tensors: Mapping[str, Tensor], group_names: Mapping[str, str]) -> dict[str, str]:
    """Return a name such as `encoder/hidden/kernel` for each numbered variable.

    Args:
        tensors: The stored tensors.
        group_names: The name of the layer that each `vars` group belongs to, where that is known.
    """
    groups: dict[str, list[Tensor]] = {}
    for name, tensor in jobs.paced(tensors.items()):
        group, _, number = name.rpartition("/")
        if group.endswith("/vars") and number.isdecimal() and not (_OPTIMISER.match(name) or _METRICS.match(name)):
            groups.setdefault(group, []).append(tensor)
    found = {}
    for group, members in jobs.paced(groups.items()):
        segments = group.replace("\\", "/").split("/")[:-1]
        layer = [
            group_names.get("/".join([*segments[: depth + 1], "vars"]), segment)
            for depth, segment in enumerate(segments)
            if segment not in _CONTAINERS
        ]
        order = _variable_names(segments[-1], members)
        for tensor in members:
            number = tensor.name.rpartition("/")[2]
            found[tensor.name] = "/".join([*layer, order.get(number, number)])
    claims = Counter(found.values())
    return {stored: name for stored, name in found.items() if claims[name] == 1 and name not in tensors}


def _variable_names(segment: str, members: list[Tensor]) -> dict[str, str]:
    """Return the names of a layer's variables by their numbers, or none if its class or their number is unusual."""
    kind = re.sub(r"_[0-9]+$", "", segment)
    orders = next((orders for pattern, orders in _ORDERS.items() if re.fullmatch(pattern, kind)), [])
    if any(tensor.dtype in ("int8", "uint8") for tensor in members):  # Scales follow, and only codes come first.
        is_first = any(tensor.name.endswith("/0") and tensor.dtype == "int8" for tensor in members)
        return {"0": orders[0][0]} if orders and is_first else {}
    order = next((order for order in orders if len(order) == len(members)), ())
    return {str(number): name for number, name in enumerate(order)}


def role_of(tensor: Tensor, own_name: str) -> Role:
    """Return whether a tensor is a weight, a running statistic, an optimiser's slot or the state of a metric."""
    if _OPTIMISER.match(tensor.name):
        return "optimiser"
    if _METRICS.match(tensor.name):
        return "attribute"
    return "buffer" if _STATISTICS.search(own_name) or "seed_generator" in tensor.name else tensor.role
