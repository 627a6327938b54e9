"""What the readers of graphs for runtimes share: gathering a model's constants, their damage and its interface."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from msgspec import structs

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.graph import Graph, ValueType
from tensorloupe.engine.core.sections import Fact, FactsSection
from tensorloupe.engine.core.sources.base import Missing, Source
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.readers.common import damage, decoding, limits, literals, numpy_types
from tensorloupe.engine.readers.common.data_files import open_data
from tensorloupe.engine.readers.common.interfaces import interface, type_text
from tensorloupe.engine.readers.common.telling_names import is_numbered, telling_names
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import Problem


class GraphModel:
    """A model as it is being read. Its values all have names of their own, and a constant's is that of its tensor."""

    def __init__(self, file: Blob) -> None:
        self.file = file
        self.tensors: dict[str, Tensor] = {}
        self.types: dict[str, ValueType] = {}
        self.literals: dict[str, Any] = {}
        self.operators: Counter[str] = Counter()  # These are counted in every graph of the model.
        self.custom_operators: set[str] = set()
        self.metadata: dict[str, str] = {}
        self.needs: list[Fact] = []  # This is what else a runtime must have.
        self.notes: list[str] = []  # These say what the graph leaves out.
        self.problems: list[Problem] = []
        self.unopened: dict[str, str] = {}
        self._uses: Counter[str] = Counter()
        self._faults: dict[str, Exception] = {}
        self._data_files: dict[str, Blob | Missing] = {}
        self._full_sizes: dict[Blob, int] = {}
        self._lost: dict[Source, list[str]] = defaultdict(list)

    def new_name(self, wanted: str) -> str:
        """Return a name that no value has yet. The second `name` is `name#2`."""
        name = wanted
        while name in self._uses:
            self._uses[wanted] += 1
            name = f"{wanted}#{self._uses[wanted]}"
        self._uses[name] = 1
        return name

    def add(self, tensor: Tensor) -> None:
        """List a constant, or replace the one of its name."""
        self.tensors[tensor.name] = tensor
        self.types[tensor.name] = ValueType(tensor.dtype, tensor.shape)
        limits.check(self.file, "model", len(self.tensors), limits.TENSORS, "tensors")

    @contextmanager
    def reading(self, name: str) -> Iterator[None]:
        """Let a fault in the `with` block cost only one constant, which is then listed without values."""
        try:
            yield
        except damage.MALFORMED as fault:
            self._faults[name] = fault.with_traceback(None)
            missing = damage.unreadable(self.file, name, fault)
            known = self.tensors.get(name) or Tensor(name, "unknown", (), missing)
            self.add(Tensor(name, known.dtype, known.shape, missing))

    def stored(self, name: str, dtype: str, shape: Sequence[int], source: Source, place: range) -> Tensor:
        """Return the tensor whose bytes are all of `place`. If its file lacks them, that becomes a problem."""
        shape = limits.checked_shape(shape)
        size, length = numpy_types.array_bytes(dtype, shape), place.stop - place.start
        if length != size or place.start < 0:
            raise ValueError(f"it has {length:,} bytes where its shape needs {size:,}")
        if isinstance(source, Missing):
            self._lost[source].append(name)
        elif isinstance(source, Blob) and place.stop > source.size:
            self.expect(source, place.stop)
            self._lost[source].append(name)
            source = damage.cut_off(source, name)
        return decoding.with_decoding(Tensor(name, dtype, shape, source, place.start))

    def expect(self, file: Blob, size: int) -> None:
        """Record that a file should have at least this size."""
        if size > self._full_sizes.get(file, file.size):
            self._full_sizes[file] = size

    @property
    def is_cut(self) -> bool:
        """Whether the model's own file is known to be shorter than it should be."""
        return self.file in self._full_sizes

    def data_file(self, name: str) -> Blob | Missing:
        """Open a file that the model names, which has to be inside its folder."""
        if name not in self._data_files:
            cause, remedy = "this file of weights is missing.", "Download it beside the model."
            self._data_files[name] = open_data(self.file.path.parent, name, cause, remedy).source
        return self._data_files[name]

    def checkpoint(
        self, format: str, main: Graph, details: Mapping[str, Any] = {}, *, names_weights: bool = True
    ) -> Checkpoint:
        """Return the whole model. `main` needs only its nodes, inputs and outputs.

        Unless it `names_weights`, the numbered ones are left to the recovery of ONNX's names.
        """
        self._add_literals(filter(literals.is_integers, self.tensors.values()))
        graph = structs.replace(main, values=self.types, literals=self.literals, notes=tuple(self.notes))
        own_names = telling_names(graph, self.tensors) if names_weights else {}
        if names_weights:  # A lone number that is neither named nor a layer's weight or bias is an epsilon or the like.
            lone = (tensor for tensor in self.tensors.values() if tensor.count == 1 and tensor.name not in own_names)
            self._add_literals(tensor for tensor in lone if is_numbered(tensor.name) and literals.may_be_one(tensor))
        inputs, outputs = self._described(graph.inputs), self._described(graph.outputs)
        return Checkpoint(
            path=self.file.path,
            format=format,
            tensors=self.tensors,
            files=tuple(dict.fromkeys(file.path for file in self._data_files.values() if isinstance(file, Blob))),
            metadata=self.metadata,
            details={
                **details,
                "inputs": list(inputs),
                "input_types": inputs,
                "outputs": list(outputs),
                "output_types": outputs,
                "operator_counts": dict(self.operators.most_common()),
                "custom_operators": sorted(self.custom_operators),
                "external_files": list(self._data_files),
            },
            sections=(self._interface(inputs, outputs),),
            read_graph=(lambda: graph) if graph.nodes or graph.inputs else None,
            own_names=own_names,
            unopened=self.unopened,
            problems=tuple(self._all_problems()),
        )

    def _add_literals(self, tensors: Iterable[Tensor]) -> None:
        for tensor in jobs.paced(tensors):
            self.literals[tensor.name] = literals.value_of(tensor)
            self.tensors[tensor.name] = structs.replace(tensor, role="buffer")

    def _described(self, values: Iterable[str]) -> dict[str, str]:
        return {name: type_text(self.types.get(name, ValueType())) for name in values}

    def _interface(self, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> FactsSection:
        files = {name: file.size if isinstance(file, Blob) else None for name, file in self._data_files.items()}
        return interface(inputs, outputs, files, self.needs, sorted(self.custom_operators), self.operators)

    def _all_problems(self) -> Iterator[Problem]:
        yield from self.problems
        yield from damage.unreadable_tensors(self.file, self._faults)
        for source, names in self._lost.items():
            if isinstance(source, Missing):
                yield damage.lost_tensors(source, list(dict.fromkeys(names)))
        for file, size in self._full_sizes.items():
            yield damage.cut_short(file, size, list(dict.fromkeys(self._lost.get(file, ()))), exact=False)


def sized(start: int, length: int) -> range:
    """Return the place of `length` bytes."""
    return range(start, start + length)


def dtype_of(names: Mapping[Any, str], code: object) -> str:
    """Return the dtype that a format's code stands for."""
    if code not in names:
        raise damage.Unsupported(f"its type {code}")
    return names[code]
