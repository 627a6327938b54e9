"""Working out a quantised layout once for all the weights that have it, as thousands of experts do.

A form is decoded from stand-ins for its parts. Each weight's own values are put together when they are first read.
"""

from collections.abc import Callable, Hashable, Mapping
from functools import cached_property
from typing import Any, NoReturn

from msgspec import Struct, structs

from tensorloupe.engine.core.sources.base import Memory, Source
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.readers.common import limits
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.weights.schemes.layout import Decoded, Group, Layer, Undecodable

Decode = Callable[[Layer], Decoded]


class Forms:
    """Decodes the layers of one model, whose quantisation config is `settings`."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.settings = settings
        self._forms: dict[Hashable, _Form | None] = {}

    def decoded(self, group: Group, path: str) -> Decoded:
        """Return what a group's `decode` makes of the layer at `path`, and raise as it does."""
        decode, parts = group.decode, group.parts
        if not decode:
            raise Undecodable(group.scheme)
        has_own_settings = path in self.settings
        form = self._form_of(decode, parts) if group.shares_its_form and not has_own_settings else None
        if form is None:
            return decode(Layer(path, parts, self.settings))
        example = form.example
        values = Tensor("", "float32", example.values.shape, _Deferred(form, tuple(parts.values())))
        scales = tuple([_in_place_of(scale, parts[scale.name]) for scale in example.scales])
        return Decoded(example.scheme, values, scales, example.has_signed_scales, example.assumption)

    def _form_of(self, decode: Decode, parts: Mapping[str, Tensor]) -> "_Form | None":
        """Return a layer's form, or None if it has to be decoded by itself."""
        key: tuple[Hashable, ...] = (decode,)
        for ending, part in parts.items():
            if part.decoded or not isinstance(part.source, Blob):
                return None
            key += ending, part.dtype, part.shape, _stand_in_source(ending, part)
        if key not in self._forms:
            self._forms[key] = self._new_form(decode, parts)
        return self._forms[key]

    def _new_form(self, decode: Decode, parts: Mapping[str, Tensor]) -> "_Form | None":
        """Return None unless the parts' dtypes and shapes settle the layout, and its scales are among the parts."""
        stand_ins = {
            ending: Tensor(ending, part.dtype, part.shape, _stand_in_source(ending, part))
            for ending, part in parts.items()
        }
        try:
            example = decode(Layer("", stand_ins, self.settings))
        except (_WasRead, Undecodable, ValueError, TensorloupeError):
            return None  # An error has to name the layer's own tensors.
        if all(scale.name in parts and scale == _in_place_of(scale, stand_ins[scale.name]) for scale in example.scales):
            return _Form(decode, tuple(parts), self.settings, example)
        return None


def _in_place_of(scale: Tensor, part: Tensor) -> Tensor:
    """Return a part as the example's scale was read, which may be in another dtype."""
    return part if part.dtype == scale.dtype else structs.replace(part, dtype=scale.dtype)


class _WasRead(Exception):
    """Decoding a layer takes the bytes of one of its parts."""


class _Unread(Source, frozen=True, gc=False):
    def read_into(self, out: memoryview, offset: int) -> NoReturn:
        raise _WasRead


_UNREAD = _Unread()


def _stand_in_source(ending: str, part: Tensor) -> Source:
    """Return the source for a part's stand-in. The few bytes in which a layer states its shape belong to its form."""
    if ending == "weight_shape" and part.count <= limits.RANK:
        return Memory(bytes(part.source.read(part.offset, part.nbytes)))
    return _UNREAD


class _Form(Struct, frozen=True, eq=False):
    """The endings of some layers' parts, and an `example` that was decoded from stand-ins with those as names."""

    decode: Decode
    endings: tuple[str, ...]
    settings: Mapping[str, Any]
    example: Decoded


class _Deferred(Source, frozen=True, gc=True, dict=True):
    form: _Form
    parts: tuple[Tensor, ...]

    @cached_property
    def _values(self) -> Tensor:
        form = self.form
        return form.decode(Layer("", dict(zip(form.endings, self.parts, strict=True)), form.settings)).values

    def inputs(self) -> tuple[Source, ...]:
        return tuple([part.source for part in self.parts])

    def least_read(self) -> int:
        return self._values.source.least_read()

    def read_into(self, out: memoryview, offset: int) -> None:
        self._values.source.read_into(out, self._values.offset + offset)
