import logging
import pickle
from pathlib import Path

import pytest
import samples
import torch
import torch.jit.mobile
import yaml
from helpers import assert_same, problems, read, refusal, verdict

from tensorloupe.engine import check_operators, open_checkpoint
from tensorloupe.engine.analysis import operators

CODE = {
    "instructions": (("LOADC", 0, 0), ("OP", 0, 0), ("RET", 0, 0)),
    "operators": (("aten::add", "Tensor"), ("mine::op", "")),
    "constants": (1,),
    "types": (),
    "register_size": 2,
}


def with_bytecode(code, **members):
    samples.mobile("sound")
    changes = {"bytecode": (("__torch__.Net.forward", tuple(code.items())),), **members}
    samples.rezip("sound", "m", {f"{name}.pkl": pickle.dumps(value, 2) for name, value in changes.items()})
    return open_checkpoint("m")


@pytest.mark.parametrize("version", [4, 5, 6, 7, 8, 9])
def test_every_version_that_torch_writes(version):
    samples.mobile("m", _use_flatbuffer=version == 9)
    if version < 8:
        assert torch.jit.mobile._backport_for_mobile("m", "old", version)
        Path("old").replace("m")
    checkpoint, state = open_checkpoint("m"), samples.Net().state_dict()
    expected = torch.jit.mobile._export_operator_list(torch.jit.mobile._load_for_lite_interpreter("m"))
    assert (checkpoint.details["bytecode_version"], checkpoint.details["operators"]) == (version, sorted(expected))
    assert checkpoint.metadata == {"model_name": "Net"} and checkpoint.details["extra_files"] == {"note.txt": 5}
    (method,) = checkpoint.details["methods"]
    assert "times: int = 2" in method.schema and "aten::linear" in [each.meaning for each in method.instructions]
    assert_same({name: tensor for name, tensor in read("m").items() if name in state}, state)
    assert verdict("m").verdict == "unverified"


def test_debug_handles_give_each_instruction_its_module():
    samples.mobile("m", _save_mobile_debug_info=True)
    (method,) = open_checkpoint("m").details["methods"]
    modules = [each.module for each in method.instructions if each.meaning == "aten::linear"]
    assert modules == [f"top(Net).layers(Sequential).{n}(Inner).fc(Linear)" for n in range(2)]


def test_version_3_with_the_older_debug_info_and_metadata():
    debug = (("__torch__.Net.forward", (("module_debug_info", ("top(Net).a", "top(Net).b")),)),)
    checkpoint = with_bytecode(CODE, mobile_debug=debug, metadata={"model_name": "Mine"})
    assert (checkpoint.details["bytecode_version"], checkpoint.metadata["model_name"]) == (3, "Mine")
    assert [each.module for each in checkpoint.details["methods"][0].instructions] == ["", "top(Net).a", ""]
    support = check_operators(checkpoint)
    assert (support.missing_operators, support.version_supported) == (["mine::op"], False)


@pytest.mark.parametrize(
    ("code", "members", "cause"),
    [
        ({"operators": (), **CODE}, {}, "where instructions belongs"),
        (CODE | {"instructions": (("OP", 0),)}, {}, "three parts"),
        (CODE | {"instructions": (("OP", 5, 0),)}, {}, "outside its table"),
        (CODE, {"mobile_debug": (("other", (("module_debug_info", ()),)),)}, "does not match"),
    ],
)
def test_a_malformed_table_is_named_and_the_rest_shows(code, members, cause):
    checkpoint = with_bytecode(code, **members)
    assert cause in problems("m") and "aten::add.Tensor" in checkpoint.details["operators"] and checkpoint.tensors


@pytest.mark.parametrize(
    "text", ["- aten::add\r\n", "\ufeffaten::add.Tensor\naten::mul", "operators:\n  aten::add.Tensor: {}"]
)
def test_a_selective_builds_list(text):
    Path("list").write_text(text, "utf-8")
    checkpoint = with_bytecode(CODE)
    assert check_operators(checkpoint, "list").missing_operators == ["mine::op"]
    assert yaml.safe_load(operators.operators_yaml(checkpoint)) == ["aten::add.Tensor", "mine::op"]


def test_each_open_is_logged_with_what_could_be_read(caplog):
    caplog.set_level(logging.INFO, "tensorloupe")
    with_bytecode(CODE, metadata={"model_name": "Mine"})
    samples.rezip("m", "broken", {"data.pkl": b"\x80\x02"})
    refusal(open_checkpoint, "broken")
    assert [message.split()[0] for message in caplog.messages] == ["Opening", "Opened", "Opening", "Failed"]
    assert "Mine" in caplog.messages[1] and "Mine" in caplog.messages[3]
