"""The `tensorloupe` logger. Only a program that has imported `logging` can be listening, so this never imports it."""

import sys

NAME = "tensorloupe"
INFO, WARNING = 20, 30


def write(level: int, message: str, *arguments: object) -> None:
    """Log a message, which `%` formats with the arguments, if the program has set up a handler."""
    if "logging" not in sys.modules:
        return
    import logging

    logger = logging.getLogger(NAME)
    if logger.hasHandlers():  # Without any, `logging` would print warnings on standard error.
        logger.log(level, message, *arguments, stacklevel=2)
