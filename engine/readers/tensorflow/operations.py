"""What TensorFlow's operations can do beyond computing."""

import re
from functools import cache

from tensorloupe import resources
from tensorloupe.engine.core.findings import Level

SAVING = ("Save", "SaveV2", "SaveSlices", "MergeV2Checkpoints")
RESTORING = ("Restore", "RestoreV2", "RestoreSlice")
WRITES = "It writes files as the model runs."
READS = "It reads files as the model runs."

_EFFECTS: list[tuple[str, Level, str]] = [
    (
        r"WriteFile|(Experimental)?(DatasetToTFRecord|Snapshot\w*Dataset\w*)|SaveDataset(V2)?|DistributedSave"
        r"|FileSystemSetConfiguration",
        "dangerous",
        WRITES,
    ),
    (r"ReadFile|ImmutableConst|MatchingFiles|(Experimental)?MatchingFilesDataset", "dangerous", READS),
    (
        r"(Try)?Rpc\w*|DataServiceDataset\w*|RegisterDataset\w*|Debug(Identity\w*|NanCount|NumericSummary)",
        "dangerous",
        "It can send the model's data to a file or over the network.",
    ),
    (r"(Eager)?PyFunc(Stateless)?", "unverified", "It calls Python code of the program that runs the model."),
    (
        r"InitializeTableFromTextFile(V2)?|GenerateVocabRemapping|LoadAndRemapMatrix|RecordInput|LoadDataset"
        r"|(WholeFile|TextLine|FixedLengthRecord|TFRecord|LMDB)Reader(V2)?|Snapshot\w+|ListSnapshotChunksDataset"
        r"|(Experimental)?(TextLine|FixedLengthRecord|TFRecord|CSV|LMDB|Sql|Cache)Dataset(V2)?"
        r"|FixedUnigramCandidateSampler",
        "unverified",
        "It can read a file, such as a vocabulary or training data. Which file is not judged.",
    ),
    (r"CreateSummary(File|Db)Writer", "unverified", "It writes a training log. Where it writes is not judged."),
    (r"DatasetFromGraph", "unverified", "It runs a graph that is given as data. That graph is not judged."),
]


def effect_of(operator: str) -> tuple[Level, str] | None:
    """Return how bad an operator is and why, or None if it is TensorFlow's own and only computes or saves."""
    for pattern, level, reason in _EFFECTS:
        if re.fullmatch(pattern, operator):
            return level, reason
    if not is_known(operator):
        return "unverified", "It is not known as one of TensorFlow's operations, so another library has to supply it."
    return None


def is_known(operator: str) -> bool:
    """Return whether an operator is one of TensorFlow's own."""
    return operator in _known()


@cache
def _known() -> frozenset[str]:
    return frozenset((resources.FOLDER / "tensorflow-operations.txt").read_text().split())
