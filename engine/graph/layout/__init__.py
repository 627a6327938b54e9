"""Layered layout of boxes in nested frames: sizes and links in, rectangles and routes out.

It is plain Python that breathes, so it can be cancelled, and shares the interpreter with a window.
"""
