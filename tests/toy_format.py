"""A format as another package would add it: a line of JSON, float32 values, and a mark at the end of the file."""

import json
import math

from tensorloupe.engine import Checkpoint, Fact, FactsSection, Format, Tensor

MARK = b"TOY!"


class Toy(Format):
    name = "toy"
    suffixes = (".toy",)

    def recognises(self, file):
        return file.blob.tail(len(MARK)) == MARK

    def read(self, file):
        line = file.head.partition(b"\n")[0]
        header, offset, tensors = json.loads(line), len(line) + 1, {}
        for name, shape in header["shapes"].items():
            tensors[name] = Tensor(name, "float32", tuple(shape), file.blob, offset)
            offset += 4 * math.prod(shape)
        section = FactsSection("Toy", {"Maker": [Fact("Name", header["maker"])]})
        return Checkpoint(path=file.blob.path, format=self.name, tensors=tensors, sections=(section,))
