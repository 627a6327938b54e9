"""Every option of a conversion, as one value that the command line, the window and the Python functions share."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from msgspec import Struct, structs

from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.support.text import parse_size


class Conversion(Struct, frozen=True, kw_only=True):
    """How to turn a model into an export. The defaults change nothing but the format.

    Each field is the flag of `tensorloupe-cli convert` with the same name, and they apply in this order.

    Attributes:
        variant: In a folder, the tag of the twin of the weights to open, such as `fp16`.
        root: The container, component or further set of weights to take. `.` is everything.
        select: Regular expressions; only tensors whose names match one are taken.
        drop: Regular expressions; tensors whose names match one are left out.
        dequantise: Turn quantised weights into floats: float32, or `dtype` if that is given.
        steps: Recipes, by name, by path or already loaded, and `Rename`s. The flags are `--recipe` and `--rename`.
        overrides: Values for the fields of recipes, of a missing quantisation config and of a recovered config.
            The flag is `--set`.
        architecture: Recover the config of this architecture, such as `transformers/llama`, from the shapes.
        config_from: A related model or its config, from which to take the settings that no shape shows.
        assume_defaults: Accept the library's defaults for the settings that are not given.
        ties: Whether tied tensors are written under each of their names, or once.
        scaled_fp8: Quantise the linear layers to FP8 with scales, for `transformers` or for `comfyui`.
        dtype: The dtype to cast floats to.
        keep_dtype: Regular expressions; tensors whose new names match one are not cast.
        strip_metadata: Leave out the source's metadata.
        keep_settings: Add to the metadata the plain values that a pickle holds beside its tensors.
        metadata: Entries to add or change.
        max_shard_size: The most bytes of tensors in one file.
        weights_only: Carry no code, and remove the configs' references to it.
        carry: Side files or subfolders to carry although they would stay behind.
        leave: Side files or subfolders to leave behind.
        ignore_checksums: Export a zip member even if its checksum is wrong.
        dry_run: Work everything out, and write nothing.
        verify: Read the result back and compare every byte before it takes its name.
        force: Replace what is there.
    """

    variant: str | None = None
    root: str | None = None
    select: Sequence[str] = ()
    drop: Sequence[str] = ()
    dequantise: bool = False
    steps: Sequence[Any] = ()
    overrides: Mapping[str, Any] = {}
    architecture: str | None = None
    config_from: str | None = None
    assume_defaults: bool = False
    ties: Literal["each", "once"] = "each"
    scaled_fp8: str | None = None
    dtype: str | None = None
    keep_dtype: Sequence[str] = ()
    strip_metadata: bool = False
    keep_settings: bool = False
    metadata: Mapping[str, str] = {}
    max_shard_size: int | None = None
    weights_only: bool = False
    carry: Sequence[str] = ()
    leave: Sequence[str] = ()
    ignore_checksums: bool = False
    dry_run: bool = False
    verify: bool = False
    force: bool = False

    def __post_init__(self) -> None:
        for name in ("select", "drop", "steps", "keep_dtype", "carry", "leave"):
            # A lone string is a sequence too, and each of its letters would be taken for a pattern.
            if isinstance(value := getattr(self, name), str | os.PathLike):
                structs.force_setattr(self, name, (os.fspath(value),))
        size: object = self.max_shard_size
        if isinstance(size, str):
            try:
                structs.force_setattr(self, "max_shard_size", parse_size(size))
            except ValueError as error:
                raise TensorloupeError(f"{error}.", "Give a size like that, or a number of bytes.") from error

    @property
    def recovers_config(self) -> bool:
        """Whether the result gets a config that is worked out from its shapes."""
        return bool(self.architecture or self.config_from)

    def remapping(self) -> "Conversion":
        """Return only the options that decide the tensors and their metadata."""
        return Conversion(**{name: getattr(self, name) for name in REMAP_OPTIONS})


_NAMES = Conversion.__struct_fields__
REMAP_OPTIONS = _NAMES[_NAMES.index("root") : _NAMES.index("max_shard_size")]
WRITE_OPTIONS = _NAMES[_NAMES.index("max_shard_size") :]


def conversion_from(options: Mapping[str, Any], allowed: Sequence[str]) -> Conversion:
    """Return the conversion that a function's keyword arguments describe.

    Raises:
        TypeError: One of them is not among those that the function takes.
    """
    for name in options:
        if name not in allowed:
            raise TypeError(f"Unexpected keyword argument {name!r}. The options here are {', '.join(allowed)}.")
    return Conversion(**options)


def flag_of(option: str) -> str:
    """Return the command line's flag for an option."""
    renamed = {"overrides": "set", "steps": "recipe"}
    return "--" + renamed.get(option, option).replace("_", "-")
