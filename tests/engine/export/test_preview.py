from pathlib import Path

import torch
from safetensors.torch import save_file

from tensorloupe.engine import Rename, remap_checkpoint
from tensorloupe.engine.core.conversion import Conversion
from tensorloupe.engine.export.preview import Preview, preview_export
from tensorloupe.engine.export.request import ExportRequest


def test_the_rows_of_a_renamed_model_start_from_its_new_names():
    save_file({"old.a": torch.ones(2), "old.b": torch.ones(2)}, "m.safetensors")
    source = remap_checkpoint("m.safetensors", Rename("old", "new"))
    request = ExportRequest(Conversion(drop=["b$"]), "", Path("out.safetensors"))
    rows = preview_export(source, request, None, Preview()).rows
    found = [(row.name, [tensor.name for tensor in row.old], row.status) for row in rows]
    assert found == [("new.a", ["new.a"], ""), ("", ["new.b"], "dropped")]
