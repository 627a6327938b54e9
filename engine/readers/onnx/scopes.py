"""Which module an ONNX node came from, as far as its exporter left word."""

from tensorloupe.engine.core.graph import Scope
from tensorloupe.engine.readers.common.module_paths import folder_scope, nested_scope
from tensorloupe.engine.readers.onnx.schema import messages
from tensorloupe.engine.readers.onnx.tensors import text


class ScopeFinder:
    """Finds the scopes of nodes, and collects the `classes` of their modules."""

    def __init__(self) -> None:
        self.classes: dict[Scope, str] = {}
        self._known: dict[str, Scope] = {}

    def scope_of(self, node: messages.NodeProto, name: str, outputs: tuple[str, ...]) -> Scope | None:
        """Return a node's scope from its metadata, else from its name, else from its output's name."""
        for entry in node.metadata_props:
            if entry.key == "namespace":
                return self._from_namespace(text(entry.value).rpartition("/")[0])
        if node.op_type == "DynamicQuantizeLinear":
            return None  # A quantiser names this after what feeds it, but it belongs with what it feeds.
        for path in (name, *outputs[:1]):
            # TensorFlow's converters join the names of fused nodes with semicolons.
            folder, slash, _ = path.partition(";")[0].rpartition("/")
            if slash:
                return self._from_path(folder)
        return None

    def _from_namespace(self, namespace: str) -> Scope:
        """Parse what torch's dynamo exporter writes, such as `: Net/layers.0: Block/layers.0.fc: Linear`."""
        if namespace not in self._known:
            modules = [module.partition(": ") for module in namespace.split("/")]
            scope = self._known[namespace] = nested_scope(path for path, _, _ in modules)
            self.classes[scope] = modules[-1][2].rpartition(".")[2]
        return self._known[namespace]

    def _from_path(self, folder: str) -> Scope:
        if folder not in self._known:
            self._known[folder] = folder_scope(folder)
        return self._known[folder]
