"""What a file's name says. It never decides the format, only which files to look at and which belong together."""

import math
import re
from collections.abc import Iterable
from functools import lru_cache

from tensorloupe.engine.core.location import Location

# Of twins, the one whose suffix comes first is opened.
MODEL_SUFFIXES = (
    *(".safetensors", ".sft", ".bin", ".pt", ".pth", ".ckpt", ".pkl", ".pickle", ".gguf", ".onnx", ".npz", ".npy"),
    *(".ptl", ".pt2", ".jit", ".h5", ".hdf5", ".keras", ".msgpack", ".tflite", ".mlmodel", ".ot", ".pb"),
    *(".ort", ".pte", ".ptd", ".nemo", ".joblib", ".pdparams", ".pdiparams", ".caffemodel", ".params", ".engine"),
)
_ARCHIVE_SUFFIXES = (".nemo", ".zip", ".tar", ".tgz", ".gz", ".z", ".bz2", ".xz")
LFS_POINTER = b"version https://git-lfs"  # A clone without Git LFS has this in place of each large file.
NEVER_MODELS = (
    *(".json", ".md", ".txt", ".yaml", ".yml", ".py", ".csv", ".log", ".gitignore", ".gitattributes"),
    *(".png", ".jpg", ".jpeg", ".webp"),
)
_RUNTIME_SUFFIXES = (
    *(".gguf", ".onnx", ".h5", ".hdf5", ".keras", ".msgpack", ".tflite", ".mlmodel", ".ot", ".pb"),
    *(".ort", ".pte", ".ptd", ".xml"),
)
_RUNTIME_DATA = r".*\.onnx[._]data(_[0-9]+)?|openvino_model.*\.(xml|bin)"
# Libraries save one model under these names in their several formats.
_LIBRARY_STEMS = {
    *("model", "pytorch_model", "tf_model", "flax_model", "rust_model", "openvino_model", "consolidated"),
    *("diffusion_pytorch_model", "open_clip_model", "open_clip_pytorch_model"),
}
_TRAINING_FILES = ("training_args", "optimizer", "scheduler", "rng_state", "scaler", "random_states", "trainer_state")
_RANKS_TRAINING_FILES = ("optim_world_size", "extra_state_world_size", "optim_rank", "optim_state")
_BASELINES_TRAINING_FILES = ("optimizer.pth", "pytorch_variables.pth")
_VARIANT = re.compile(r"(b|f|bf|fp|int)[0-9]+\w*|(non_)?ema(_only)?")
_EMA = r"\.((?:non_)?ema(?:_only)?)[.-]"
_SHARD = re.compile(r"(.*)-([0-9]{1,6})-of-([0-9]{1,6})(\..*)")
_SHARD_NUMBER = r"-[0-9]+-of-[0-9]+|(?<=^consolidated)\.[0-9]{2}(?=\.)"
_META_SHARD = re.compile(r"consolidated\.([0-9]{2})\.pth")
_MOST_SHARDS = 99_999


def has_model_suffix(name: str) -> bool:
    """Return whether a name ends as those of model files do."""
    return name.lower().endswith(MODEL_SUFFIXES)


def is_archive(name: str) -> bool:
    """Return whether a name is that of an archive or a compressed file. torch's own `.pth.tar` is neither."""
    return name.lower().endswith(_ARCHIVE_SUFFIXES) and not name.lower().endswith((".pth.tar", ".pt.tar", ".ckpt.tar"))


def is_index(name: str) -> bool:
    """Return whether a name is that of a shard index, such as `model.safetensors.index.json`."""
    return name.lower().endswith(".json") and ".index." in name.lower()


def is_training_file(name: str) -> bool:
    """Return whether a name is one that trainers give to their optimiser, scheduler or other state."""
    name = name.lower()
    return name.startswith((*_TRAINING_FILES, *_RANKS_TRAINING_FILES)) or name.endswith(_BASELINES_TRAINING_FILES)


def stem_of(name: str) -> str:
    """Return a name without its shard number and its suffixes: `head.v2` for `head.v2-00001-of-00002.bin`."""
    stem, *rest = re.sub(_SHARD_NUMBER, "", name).split(".")
    tags = [part for part in rest if f".{part.lower()}" not in (*MODEL_SUFFIXES, ".json", ".index", ".xml")]
    return ".".join([stem, *tags])


def variant_of(name: str) -> str | None:
    """Return `fp16` for `model.fp16.safetensors`, its shards and `model.safetensors.index.fp16.json`."""
    _, *tags = stem_of(name.lower()).split(".")
    return next(filter(_VARIANT.fullmatch, tags), None)


@lru_cache(maxsize=1024)
def set_name(name: str) -> str:
    """Return a name that is equal for files that hold the same weights in another format, variant or sharding.

    Other tags count, so `model.epoch2.pt` is no twin of `model.pt`.
    """
    stem, *tags = stem_of(name.lower()).split(".")
    if stem in _LIBRARY_STEMS:
        stem = "model"
    return ".".join([stem, *(tag for tag in tags if not _VARIANT.fullmatch(tag))])


def is_librarys_own(name: str) -> bool:
    """Return whether a name is one under which a library saves a model's main weights."""
    return set_name(name) in ("model", "adapter_model")


def is_twin(name: str, main_name: str) -> bool:
    """Return whether a file beside a model's weights holds the same weights in another form, going by both names."""
    name, main_name = name.lower(), main_name.lower()
    if re.fullmatch(_RUNTIME_DATA, name):
        return True
    if not (has_model_suffix(name) or is_index(name)):
        return False
    if set_name(name) == set_name(main_name):
        # A moving average is opened as a variant, but its values are not the same.
        return re.findall(_EMA, name) == re.findall(_EMA, main_name)
    return is_librarys_own(main_name) and is_for_another_runtime(name) and name.startswith("model_")


def is_for_another_runtime(name: str) -> bool:
    """Return whether a file is in a format that models are converted to, and that PyTorch does not load."""
    return name.lower().endswith(_RUNTIME_SUFFIXES)


def stands_alone(name: str) -> bool:
    """Return whether a file in a model's folder is a model of its own, which the folder's verdict does not cover."""
    is_part = is_librarys_own(name) or is_training_file(name)
    return name.lower().endswith((".safetensors", ".sft", ".gguf")) and not is_part


def is_data_of_a_program(name: str, neighbours: Iterable[str]) -> bool:
    """Return whether a file holds weights that a program beside it finds by itself, as ExecuTorch's do."""
    return name.lower().endswith(".ptd") and any(other.lower().endswith(".pte") for other in neighbours)


def preference(name: str) -> tuple[bool, float, bool, bool]:
    """Return a sort key that puts first the twin that a library would load."""
    suffixes = {f".{part}" for part in name.lower().split(".")[1:]}
    suffix_rank = min((rank for rank, suffix in enumerate(MODEL_SUFFIXES) if suffix in suffixes), default=math.inf)
    # Where two saves have left both, transformers loads the single file, and diffusers the shards.
    prefers_shards = name.startswith("diffusion_pytorch_model")
    is_sharded = is_index(name) or _SHARD.fullmatch(name) is not None
    return variant_of(name) is not None, suffix_rank, name.startswith("consolidated"), is_sharded != prefers_shards


def numbered_shards(path: Location) -> list[Location] | None:
    """Return all the files of the set that `name-00002-of-00005.ext` or `consolidated.01.pth` belongs to.

    Those that are missing are included. Returns None for a file that is no numbered shard.
    """
    if is_meta_shard(path) and path.is_present():
        possible = [path.with_name(f"consolidated.{number:02}.pth") for number in range(100)]
        last = max(number for number, shard in enumerate(possible) if shard.is_present())
        return possible[: last + 1]
    match = _SHARD.fullmatch(path.name)
    if not match:
        return None
    stem, own_number, total, suffix = match.groups()
    count = int(total)
    if not int(own_number) <= count <= _MOST_SHARDS:
        return None

    def shard(number: int) -> Location:
        return path.with_name(f"{stem}-{number:0{len(own_number)}}-of-{total}{suffix}")

    if int(own_number) > 0 and not shard(0).is_present():
        return [shard(number) for number in range(1, count + 1)]
    # Writers that count from 0 end the name with either the number of shards or the last one's number.
    last = count if count == 0 or shard(count).is_present() else count - 1
    return [shard(number) for number in range(last + 1)]


def is_meta_shard(path: Location) -> bool:
    """Return whether a file is one of Meta's `consolidated.NN.pth`."""
    return _META_SHARD.fullmatch(path.name) is not None
