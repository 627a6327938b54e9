"""Layouts that are known by their names, and cannot be decoded."""

from tensorloupe.engine.weights.schemes.layout import Layout

_HQQ_SETTINGS = ["axis", "channel_wise", "compute_dtype", "encoded_state_dict", "group_size", "nbits", "offload_meta"]
_HQQ_SETTINGS += ["optimize", "packing", "quant_scale", "quant_zero", "round_zero", "shape", "stores_quant_config"]
_HQQ_SETTINGS += ["unpack_view_dtype", "view_as_float"]

LAYOUTS = [
    Layout("AQLM", "codes", ("codebooks",), ("scales",), dtypes={"int8", "int16", "int32"}),
    Layout("EETQ", "weight", ("weight_scales",), dtypes={"int8"}),
    Layout("EXL2", "q_weight", ("q_scale",), ("q_scale_max", "q_groups", "q_invperm", "q_perm")),
    Layout("EXL3", "trellis", ("suh", "su"), ("svh", "sv", "mcg", "mul1")),
    Layout("HQQ", "W_q", ("zero",), ("scale", *_HQQ_SETTINGS)),
    Layout("Marlin", "B", ("s",), ("workspace",), dtypes={"int32"}),
    Layout("Marlin 2:4", "weight_packed", ("scale_packed",), ("meta",)),
    Layout("SVDQuant", "qweight", ("wscales",), ("wzeros", "wcscales", "wtscale", "smooth", "smooth_orig")),
    Layout("packed integers", "qweight", ("scales",), ("zeros",)),
    Layout("packed integers", "weight", ("weight_scale",), ("weight_zero_point",), dtypes={"int32", "uint32"}),
    Layout("quanto", "weight._data", ("weight._scale",), ("weight._shift",)),
    Layout("quanto", "weight._data._data", ("weight._scale",), ("weight._shift",)),
]
