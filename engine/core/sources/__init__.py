"""Where a tensor's bytes come from.

A source is a run of bytes that can be read anywhere, from any thread, and holds nothing open. Files are sources, and
so is every view, join or computation over other sources; that is what keeps a conversion lazy and its memory flat.
"""
