"""The readers of OneFlow's formats, in which LiBai saves."""
