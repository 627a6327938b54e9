"""Finding the code that a Keras config holds or names, at any depth. Bytecode is searched as bytes, never loaded."""

import base64
import json
import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from tensorloupe import resources
from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.findings import Level, ScanFinding
from tensorloupe.engine.core.sections import TextsSection
from tensorloupe.engine.readers.common.json_files import objects_in
from tensorloupe.engine.readers.tensorflow import operations
from tensorloupe.engine.support.text import shorten

_Found = tuple[Level, str, str, str | None]  # This is a finding without its place.

# Keras's other modules have functions that download, and that turn its own checks off.
_OWN_MODULE = re.compile(
    r"(tensorflow\.(python\.)?)?(tf_)?keras(\.src)?(\.legacy)?(\.(layers|models|engine|initializers|regularizers"
    r"|constraints|activations|optimizers|losses|metrics|ops|dtype_policies|mixed_precision|quantizers)(\.\w+)*)?"
)
_COMPANION_MODULE = re.compile(r"keras_(hub|nlp|cv)(\.src)?\.(models|layers|tokenizers|samplers|losses)(\.\w+)*")
# Keras 2 registers its own optimisers as it does a user's classes.
_REGISTERED_OPTIMISER = re.compile(r"(Custom|keras\.\w+)>(Ada(mW?|max|grad|delta|factor)|Nadam|SGD|RMSprop|Ftrl|Lion)")
_HARMFUL_MODULES = {"os", "posix", "nt", "subprocess", "sys", "shutil", "socket", "pty", "runpy", "importlib", "ctypes"}
_HARMFUL_MODULES |= {"pickle", "marshal", "webbrowser", "urllib", "requests", "http", "pathlib", "pip", "builtins"}
_HARMFUL_CALLS = {"exec", "eval", "__import__", "system", "popen", "Popen", "open", "get_file", "load_library"}
_HARMFUL_CALLS |= {"enable_unsafe_deserialization", "write_file", "read_file", "load_op_library", "urlopen"}
_TENSORFLOW_MATHS = re.compile(
    r"(compat\.v[12]\.)?((math|nn|linalg|image|signal|random|strings|sparse|ragged|bitwise|dtypes|quantization"
    r"|__operators__|keras\.backend)(\.[a-z]\w*)+|(?!print|\w*(file|func|library|save|restore|import|serial))[a-z]\w*)"
)
_JUDGED_FUNCTIONS = ("__lambda__", "function")  # A Lambda's function in these forms is an object of its own.
_NOT_JUDGED = "That code is not judged."
_MOST_FINDINGS = 200


def inspect(checkpoint: Checkpoint) -> Iterator[ScanFinding]:
    """Yield the findings about each config of a model."""
    if "PYTABLES_FORMAT_VERSION" in checkpoint.metadata:
        reason = "PyTables or pandas wrote it, and those unpickle parts of such a file. Those parts are not judged."
        yield ScanFinding("unverified", checkpoint.path.name, reason, None, checkpoint.path.name)
    for section in checkpoint.sections:
        for name, text in section.texts.items() if isinstance(section, TextsSection) else ():
            yield from in_config(bytes(text.source.read(0, text.size)), f"{checkpoint.path.name} › {name}")


def in_config(text: str | bytes, where: str, needs_classes: bool = True) -> list[ScanFinding]:
    """Return the findings about a JSON config, placed at `where`.

    A SavedModel runs without its custom classes, so there `needs_classes` is False and they are no finding.
    """
    try:
        config = json.loads(text or "null")
    except (ValueError, RecursionError):
        return [ScanFinding("unreadable", where, "The config cannot be read, so it cannot be judged.", None, where)]
    found = dict.fromkeys(finding for item in objects_in(config) for finding in _in_object(item, needs_classes))
    worst_first = sorted(found, key=lambda finding: finding[0] != "dangerous")[:_MOST_FINDINGS]
    return [ScanFinding(level, shorten(name, 200), reason, call, where) for level, name, reason, call in worst_first]


def _in_object(item: Mapping[str, Any], needs_classes: bool) -> Iterator[_Found]:
    # Keras 1 keeps a layer's settings beside its class, and bytecode in several of them.
    for key in ("function", "output_shape", "mask", "mode", "output_mask"):
        if item.get(f"{key}_type") == "lambda":
            yield _embedded("Lambda", "Python bytecode", item.get(key), item.get("name"))
    if isinstance(path := item.get("vocabulary"), str):
        yield "unverified", "vocabulary", "It names a file, which is read as the model loads.", shorten(path, 200)
    if "class_name" not in item:
        return
    kind, module, settings = str(item["class_name"]), item.get("module"), item.get("config")
    own = settings if isinstance(settings, dict) else {}
    if kind == "__lambda__":
        yield _embedded("Lambda", "Python bytecode", own.get("value", settings), None)
        return
    yield from _in_layer(kind, own)
    is_function = kind == "function"
    name = str(settings) if is_function else kind
    if is_function and module == "builtins":  # That is how Keras spells a function that it looks up by name.
        module = None
    # Some releases look for the registered name in the module, if that lacks the first.
    registered = str(item.get("registered_name") or kind)
    if _is_keras_own(module, name, is_function):
        if registered in (kind, name) or not registered.isidentifier() or registered in _known():
            return
        name = registered
    path = f"{module}.{name}" if module else name
    if name in _HARMFUL_CALLS or str(module).partition(".")[0] in _HARMFUL_MODULES:
        call = f"{path}(…)" if is_function else f"{path}({json.dumps(settings)})"
        yield "dangerous", path, "It can run programs, or reach files or the network.", shorten(call, 400)
    elif needs_classes:
        yield "unverified", path, f"It is not one of Keras's own layers or functions. {_NOT_JUDGED}", None


def _is_keras_own(module: Any, name: str, is_function: bool) -> bool:
    if module is None or _OWN_MODULE.fullmatch(str(module)):
        return name in _known() or _REGISTERED_OPTIMISER.fullmatch(name) is not None
    is_class = not is_function and re.fullmatch(r"[A-Z]\w*", name) is not None
    return bool(_COMPANION_MODULE.fullmatch(str(module))) and is_class and name[:2] != "TF"


def _in_layer(kind: str, settings: Mapping[str, Any]) -> Iterator[_Found]:
    """Yield what those of Keras's own layers hold that can do more than compute."""
    function = settings.get("function")
    if kind == "Lambda" and settings.get("function_type") != "lambda" and not isinstance(function, dict):
        path = f"{settings.get('module') or ''}.{function}".lstrip(".")
        level = _level_of(path.split(".")) if isinstance(function, str) else _embedded("", "", function, None)[0]
        yield level, "Lambda", f"It calls a Python function. {_NOT_JUDGED}", f"{shorten(path, 200)}(…)"
    elif kind == "Lambda" and isinstance(function, dict) and function.get("class_name") not in _JUDGED_FUNCTIONS:
        if settings.get("function_type") != "lambda":
            yield _embedded("Lambda", "a Python function", function, settings.get("name"))
    elif kind == "TorchModuleWrapper":
        yield _embedded(kind, "a pickle", settings.get("module"), settings.get("name"))
    elif kind in ("TFSMLayer", "JaxLayer", "FlaxLayer"):
        target = shorten(str(settings.get("filepath", "…")), 200)
        yield "unverified", kind, f"It loads a program from outside the model. {_NOT_JUDGED}", f"{kind}({target})"
    elif kind in ("TFOpLambda", "SlicingOpLambda") and not _TENSORFLOW_MATHS.fullmatch(str(function)):
        effect = operations.effect_of(str(function).rpartition(".")[2])
        if effect or not str(function).startswith("raw_ops."):
            level = "dangerous" if effect and effect[0] == "dangerous" else _level_of(str(function).split("."))
            yield level, f"tf.{function}", "It is a function of TensorFlow that may do more than compute.", None
    elif kind == "TensorFlowOpLayer":
        node = settings.get("node_def")
        operator = str(node.get("op")) if isinstance(node, dict) else "?"
        if operator in (*operations.SAVING, *operations.RESTORING, "PrintV2"):
            yield "dangerous", operator, "It can reach files as the model runs.", None
        elif effect := operations.effect_of(operator):
            yield effect[0], operator, effect[1], None


def _embedded(name: str, what: str, content: Any, layer: Any) -> _Found:
    """Return the finding about code that is stored in the config, with the words that can be seen in it."""
    data = b" ".join(map(_decoded, _texts(content)))
    words = list(dict.fromkeys(word.decode() for word in re.findall(rb"[A-Za-z_][\w./-]+", data)))
    # In bytecode and pickles, a name follows its length or an opcode, and any byte may come after it.
    harmful = [word for word in sorted(_HARMFUL_CALLS | _HARMFUL_MODULES - {"builtins"}) if _names(data, word)]
    shown = ", ".join(dict.fromkeys([*harmful, *words][:20]))
    call = shorten(f"{layer or name}: {what} that mentions {shown or 'nothing readable'}", 400)
    if harmful:
        return "dangerous", name, f"It holds {what} that names ways to run programs or reach files.", call
    return "unverified", name, f"It holds {what}, which runs when the model is loaded. {_NOT_JUDGED}", call


def _names(data: bytes, word: str) -> bool:
    spelt, length = word.encode(), bytes([len(word)])
    marked = (marker + length + spelt for marker in (b"\xda", b"Z", b"\x8c"))
    return any(form in data for form in (*marked, b"c%b\n" % spelt, b"\n%b\n" % spelt, length + b"\0\0\0" + spelt))


def _texts(content: Any) -> Iterator[str]:
    pending = [content]
    for value in pending:
        if isinstance(value, str) and len(value) > 16:
            yield value
        elif isinstance(value, dict | list):
            pending += value.values() if isinstance(value, dict) else value


def _decoded(text: str) -> bytes:
    """Return the bytes that a text stands for. Keras 1 wrote them as characters, and later versions in base64."""
    try:
        return base64.b64decode(text.replace("\n", ""), validate=True)
    except ValueError:
        return text.encode("latin-1", "replace")


def _level_of(segments: list[str]) -> Level:
    return "dangerous" if segments[0] in _HARMFUL_MODULES or segments[-1] in _HARMFUL_CALLS else "unverified"


@cache
def _known() -> frozenset[str]:
    return frozenset((resources.FOLDER / "keras-names.txt").read_text().split())
