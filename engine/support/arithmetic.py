"""Integer arithmetic that Python has no name for."""


def ceil_div(dividend: int, divisor: int) -> int:
    """Divide and round up, exactly, however large the numbers are."""
    return -(-dividend // divisor)
