"""OneFlow's formats, in which LiBai saves."""
