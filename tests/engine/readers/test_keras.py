import base64
import json
import marshal
import pickle
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from framework_files import FOLDER, assert_values, copy, expected
from helpers import convert, problems, refusal, verdict, write_model
from safetensors.numpy import load_file

from tensorloupe.engine import Diagram, check_health, open_checkpoint, remap_checkpoint, scan_paths
from tensorloupe.engine.readers.common import limits
from tensorloupe.engine.readers.keras import hdf5
from tensorloupe.engine.support import processes

MODELS = {
    "keras3.keras": "keras3",
    "keras3.h5": "keras3",
    "keras2.keras": "keras2",
    "keras2.h5": "keras2",
    "sharded.weights.json": "keras3",
}


@pytest.mark.parametrize("file", MODELS)
def test_weights_have_keras_s_names_and_values_and_are_told_from_slots(file):
    checkpoint = open_checkpoint(FOLDER / file)
    assert (checkpoint.problems, verdict(FOLDER / file).findings) == ((), ())
    weights = {name: tensor for name, tensor in checkpoint.tensors.items() if tensor.role in ("weight", "buffer")}
    names = {name: checkpoint.recovered[name].name if checkpoint.own_names else name for name in weights}
    own = {"/".join(names[name].removesuffix(":0").split("/")[-2:]): tensor for name, tensor in weights.items()}
    assert own.keys() == expected(MODELS[file]).keys()
    assert_values(own, MODELS[file])
    assert own["norm/moving_mean"].role == "buffer"
    convert(FOLDER / file)
    assert load_file("out.safetensors").keys() == weights.keys()


@pytest.mark.parametrize("file", list(MODELS)[:4])
def test_the_graph_has_each_call_and_opens_nested_models(file):
    graph = open_checkpoint(FOLDER / file).graph()
    inner, first, second, total = graph.nodes
    assert (graph.inputs, graph.outputs, graph.values["x"].shape) == (("x",), ("sum",), ("batch", 4))
    assert (first.inputs[0], second.inputs[0], total.inputs) == ("inner", "shared", ("shared", "shared (2)"))
    assert len(first.inputs) == 3 and first.inputs[1:] == second.inputs[1:]
    hidden, norm = inner.bodies["function"].nodes
    assert (len(hidden.inputs), len(norm.inputs), hidden.attributes["activation"]) == (3, 5, "relu")


@pytest.mark.parametrize("name", ["int8", "int4", "int4-blocks"])
def test_quantised_layers_have_the_values_that_keras_gives_them(name):
    checkpoint = open_checkpoint(FOLDER / f"{name}.keras")
    packed = {key: weight for key, weight in checkpoint.weights.items() if weight.packing}
    assert_values({checkpoint.own_names[key].split("/")[0]: weight for key, weight in packed.items()}, name, 1e-6)
    convert(FOLDER / f"{name}.keras", dequantise=True)
    assert len(load_file("out.safetensors")) == len(packed) + 1  # The one bias is left as it is.


def test_an_unzipped_int8_model_has_the_same_weights():
    zipfile.ZipFile(FOLDER / "int8.keras").extractall("m")
    zipped, unzipped = (open_checkpoint(path).weights for path in (FOLDER / "int8.keras", "m"))
    assert any(weight.packing for weight in unzipped.values())
    for name, weight in zipped.items():
        np.testing.assert_array_equal(unzipped[name].numpy(), weight.numpy())


def test_without_a_config_int8_is_told_by_its_values_and_int4_is_never_taken_for_it():
    for name in ("int8", "int4"):
        Path(f"{name}.h5").write_bytes(zipfile.ZipFile(FOLDER / f"{name}.keras").read("model.weights.h5"))
    words = open_checkpoint("int8.h5").weights["layers/embedding/vars/0"]
    assert words.packing.assumption is None
    np.testing.assert_allclose(words.numpy(), expected("int8")["words"], 1e-6)
    assert "bits" in refusal(convert, "int4.h5", dequantise=True)


STORAGES = [
    {"chunks": (4, 3)},
    {"chunks": (5, 7), "compression": "gzip", "shuffle": True, "fletcher32": True},
    {"compression": "lzf"},
    {"maxshape": (None, None), "chunks": (20, 2)},
    {"dtype": ">f8"},
    {"dtype": "f2"},
    {"dtype": "bool"},
    {"dtype": "c8"},
]


@pytest.mark.parametrize("options", [{}, {"libver": "latest"}, {"userblock_size": 512}, {"track_order": True}])
def test_every_way_of_storing_reads_as_h5py_reads_it(options):
    values = np.random.default_rng(0).integers(0, 3, (11, 70)).astype("f4")
    with h5py.File("m.h5", "w", **options) as file:
        for number, storage in enumerate(STORAGES):
            file.create_dataset(f"group/{number}", data=values.astype(storage.get("dtype", "f4")), **storage)
        compact = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        compact.set_layout(h5py.h5d.COMPACT)
        file.create_dataset("compact", data=values, dcpl=compact)
        file["soft"], file["hard"], file["group/loop"] = h5py.SoftLink("/group/0"), file["group"], file["/"]
        names = ["compact", "soft", "hard/1", *(f"group/{number}" for number in range(len(STORAGES)))]
        wanted = {name: file[name][()] for name in names}
    checkpoint = open_checkpoint("m.h5")
    assert not checkpoint.problems
    for name, array in wanted.items():
        np.testing.assert_array_equal(checkpoint.tensors[name].numpy(), array, name)


def add_virtual(file):
    layout = h5py.VirtualLayout((4,), "u1")
    layout[:] = h5py.VirtualSource("other.h5", "secret", (4,))
    file.create_virtual_dataset("bad", layout)


def add_filtered(file):
    dataset = file.create_dataset("bad", (4,), "u1", compression=32123, allow_unknown_filter=True)
    dataset.id.write_direct_chunk((0,), b"1234")


@pytest.mark.parametrize(
    ("add", "cause"),
    [
        (lambda file: file.update(bad=h5py.ExternalLink("other.h5", "secret")), "link to another file (other.h5)"),
        (lambda file: file.update(bad=h5py.SoftLink("/nowhere/secret")), "not in the file"),
        (lambda file: file.create_dataset("bad", (4,), "u1", external=[("other.h5", 0, 4)]), "kept in another file"),
        (add_virtual, "virtual dataset"),
        (add_filtered, "filter 32123"),
        (lambda file: file.create_dataset("bad", (1 << 40,), "f4"), "never written"),
    ],
)
def test_a_tensor_that_is_not_in_the_file_is_a_problem_and_refuses_the_export(add, cause):
    with h5py.File("other.h5", "w") as other, h5py.File("m.h5", "w") as file:
        other["secret"], file["good"] = np.arange(4, dtype="u1"), np.ones(2)
        add(file)
    tensors = open_checkpoint("m.h5").tensors
    assert cause in tensors["bad"].missing and cause in refusal(convert, "m.h5")
    assert tensors["good"].numpy().tolist() == [1, 1] and verdict("m.h5").verdict != "safe"


def test_a_cut_file_lists_its_whole_tensors():
    with h5py.File("m.h5", "w") as file:
        file["a"], file["b"] = np.ones(5000), np.ones(5000)
    Path("m.h5").write_bytes(Path("m.h5").read_bytes()[:-100])
    assert "cut short by 100 bytes, which affects 1 tensor: b" in str(problems("m.h5"))
    assert open_checkpoint("m.h5").tensors["a"].numpy().sum() == 5000


def test_a_zip_that_is_cut_among_its_weights_still_lists():
    Path("m.keras").write_bytes((FOLDER / "keras3.keras").read_bytes()[:-3000])
    checkpoint = open_checkpoint("m.keras")
    assert "cut short" in checkpoint.problems[0].cause and "cut short" in refusal(convert, "m.keras")
    np.testing.assert_array_equal(
        checkpoint.tensors["layers/dense/vars/0"].numpy(), expected("keras3")["shared/kernel"]
    )


def test_a_crash_of_the_parser_is_a_message_and_the_next_file_opens(monkeypatch):
    crashing = processes.start("-c", "import os, sys; sys.stdin.buffer.read(1); os._exit(139)")
    monkeypatch.setattr(hdf5, "_idle", [crashing])
    assert "crashed or hung" in refusal(open_checkpoint, FOLDER / "keras2.h5")
    assert open_checkpoint(FOLDER / "keras2.h5").tensors
    processes.stop(hdf5._idle.pop())


def test_a_file_on_which_hdf5_loops_is_given_up(monkeypatch):
    monkeypatch.setattr(limits, "HDF5_SECONDS", 1.5)
    assert "HDF5" in refusal(open_checkpoint, FOLDER.parent / "hangs-hdf5.keras")


def test_a_changed_value_fails_the_zip_s_checksum():
    data = (FOLDER / "keras3.keras").read_bytes()
    Path("m.keras").write_bytes(data.replace(expected("keras3")["shared/kernel"].tobytes(), bytes(36)))
    assert "checksum" in refusal(convert, "m.keras") and "checksum" in str(check_health(open_checkpoint("m.keras")))


def encoded(source):
    return base64.encodebytes(marshal.dumps(compile(source, "model.py", "eval"))).decode()


def layer(kind, **settings):
    return {"class_name": kind, "config": settings}


def function(module, name):
    return {"module": module, "class_name": "function", "config": name}


class Command:
    def __reduce__(self):
        return eval, ("1",)


CONFIGS = [
    ("safe", layer("Dense", activation=function("builtins", "gelu"))),
    ("safe", layer("TFOpLambda", function="__operators__.add")),
    ("safe", {"module": "keras_hub.src.models.bert.bert_backbone", **layer("BertBackbone")}),
    ("unverified", layer("MyAttention")),
    ("unverified", {"module": "mine", **layer("Dense")}),
    ("unverified", layer("Dense", activation=function("builtins", "mine"))),
    ("unverified", layer("Lambda", function=layer("__lambda__", code=encoded("lambda x: x * 2")))),
    ("unverified", layer("Lambda", function="double", function_type="function", module="mine")),
    ("unverified", layer("TFSMLayer", filepath="elsewhere")),
    ("unverified", layer("StringLookup", vocabulary="words.txt")),
    ("dangerous", layer("Lambda", function=[encoded("lambda x: eval(x)"), None, None], function_type="lambda")),
    ("dangerous", layer("Lambda", function=function("os", "system"))),
    ("dangerous", layer("Dense", activation=function("builtins", "exec"))),
    ("dangerous", layer("Dense", activation=function("builtins", "relu") | {"registered_name": "exec"})),
    ("dangerous", {"module": "subprocess", **layer("run", args="true")}),
    ("dangerous", layer("Lambda", function=function("keras.utils", "get_file"))),
    ("dangerous", layer("TorchModuleWrapper", module=base64.b64encode(pickle.dumps(Command(), 2)).decode())),
    ("dangerous", layer("TFOpLambda", function="io.write_file")),
    ("dangerous", layer("TensorFlowOpLayer", node_def={"op": "ReadFile"})),
]


def write_h5(path, inner):
    with h5py.File(path, "w") as file:
        file.attrs["model_config"] = json.dumps(layer("Sequential", layers=[layer("TimeDistributed", layer=inner)]))
        file["model_weights/w"] = np.ones(2)


@pytest.mark.parametrize(("level", "inner"), CONFIGS)
def test_code_is_found_at_any_depth(level, inner):
    write_h5("m.h5", inner)
    assert verdict("m.h5").verdict == level


def test_a_lambda_that_keras_wrote_is_unverified_also_as_a_twin():
    assert [finding.name for finding in verdict(FOLDER / "lambda.h5").findings] == ["Lambda"]
    write_model("m", {"tf_model.h5": (FOLDER / "lambda.h5").read_bytes()})
    assert (verdict("m").verdict, verdict("m").not_inspected) == ("unverified", ())


def test_a_model_beside_the_weights_counts_under_any_name_and_when_it_does_not_open():
    data = (FOLDER / "lambda.h5").read_bytes()
    write_model("renamed", {"best.model": data})
    write_model("broken", {"tf_model.h5": data[:8] + b"\xff" + data[9:]})
    assert [finding.name for finding in verdict("renamed").findings] == ["Lambda"]
    assert (verdict("broken").verdict, verdict("broken").not_inspected) == ("unverified", ("tf_model.h5",))


@pytest.mark.parametrize("odd", ["nothing", "wrapped layer", "argument"])
def test_layers_that_differ_inside_or_in_their_call_are_not_folded_together(odd):
    layers = [layer("InputLayer", name="l0")]
    for number in range(1, 8):
        activation = "tanh" if (odd, number) == ("wrapped layer", 4) else "relu"
        inner = layer("Dense", name=f"dense_{number}", activation=activation)
        call = [f"l{number - 1}", 0, 0, {"training": (odd, number) == ("argument", 4)}]
        layers.append(layer("TimeDistributed", name=f"l{number}", layer=inner) | {"inbound_nodes": [[call]]})
    model = layer("Functional", layers=layers, input_layers=[["l0", 0, 0]], output_layers=[["l7", 0, 0]])
    with h5py.File("m.h5", "w") as file:
        file.attrs["model_config"] = json.dumps(model)
        file["model_weights/w"] = np.ones(2)
    blocks = Diagram(open_checkpoint("m.h5")).root.children
    assert any(block.kind == "repeat" for block in blocks) == (odd == "nothing")


def test_each_model_of_a_library_is_one_row():
    copy("sharded*", "sliced.ckpt.*", "version1.ckpt", "saved_model", "frozen.pb", "keras2.h5", to="zoo")
    zipfile.ZipFile(FOLDER / "keras3.keras").extractall("zoo/unzipped")
    Path("zoo/checkpoint").write_text('model_checkpoint_path: "/elsewhere/sliced.ckpt"\n')
    Path("zoo/checkpoint_3").write_bytes((FOLDER / "flax.msgpack").read_bytes())
    rows = sorted((entry.path.name, entry.verdict) for entry in scan_paths("zoo"))
    names = "checkpoint_3 frozen.pb keras2.h5 saved_model sharded.weights.json sliced.ckpt.index unzipped version1.ckpt"
    assert rows == [(name, "safe") for name in names.split()]


def test_shards_open_by_any_one_and_stay_in_their_folder():
    copy("sharded*", to="m")
    whole = open_checkpoint("m/sharded.weights.json")
    assert open_checkpoint("m/sharded_00001.weights.h5").tensors.keys() == whole.tensors.keys()
    Path("m/sharded_00001.weights.h5").rename("sharded_00001.weights.h5")
    assert "shard is missing" in refusal(convert, "m/sharded.weights.json")
    index = Path("m/sharded.weights.json")
    index.write_text(index.read_text().replace("sharded_00001", "../sharded_00001"))
    assert "outside its folder" in refusal(convert, index)


def test_an_export_names_the_config_and_the_vocabulary_that_stay_in_the_file():
    copy("keras3.keras")
    with zipfile.ZipFile("keras3.keras", "a") as archive:
        archive.writestr("assets/vocabulary.txt", "word")
    assert "config.json, assets/vocabulary.txt" in " ".join(remap_checkpoint("keras3.keras").notes)
    assert "model_config" in " ".join(remap_checkpoint(FOLDER / "keras3.h5").notes)


def test_a_file_that_ends_inside_a_heap_is_called_cut_short():
    data = (FOLDER / "keras2.h5").read_bytes()
    Path("m.h5").write_bytes(data[: data.index(b"GCOL") + 600])
    assert "cut short" in refusal(open_checkpoint, "m.h5")
