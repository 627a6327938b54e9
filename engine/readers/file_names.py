"""What a file's name says. It never decides the format, only which files to look at and which belong together."""

import os
import re
from pathlib import Path

# Of twins, the one whose suffix comes first is opened.
MODEL_SUFFIXES = (
    *(".safetensors", ".sft", ".bin", ".pt", ".pth", ".ckpt", ".pkl", ".pickle", ".gguf", ".onnx", ".npz", ".npy"),
    *(".ptl", ".pt2", ".jit", ".h5", ".keras", ".msgpack", ".tflite", ".mlmodel", ".ot", ".pb"),
)
NEVER_MODELS: tuple[str, ...] = (
    ".json",
    ".md",
    ".txt",
    ".yaml",
    ".yml",
    ".py",
    ".png",
    ".jpg",
    ".jpeg",
    ".webp",
    ".csv",
    ".log",
)
NEVER_MODELS += (".gitignore", ".gitattributes")
# The names under which libraries save one model in their several formats.
_LIBRARY_STEMS = {"model", "pytorch_model", "tf_model", "flax_model", "rust_model", "openvino_model", "consolidated"}
_LIBRARY_STEMS |= {"diffusion_pytorch_model", "open_clip_model", "open_clip_pytorch_model"}
_TRAINING_FILES = ("training_args", "optimizer", "scheduler", "rng_state", "scaler", "random_states", "trainer_state")
_VARIANT = re.compile(r"(b|f|bf|fp|int)[0-9]+\w*|(non_)?ema(_only)?")
_SHARD = re.compile(r"(.*)-([0-9]{1,6})-of-([0-9]{1,6})(\..*)")
_META_SHARD = re.compile(r"consolidated\.([0-9]{2})\.pth")


def has_model_suffix(name: str) -> bool:
    return name.lower().endswith(MODEL_SUFFIXES)


def is_index(name: str) -> bool:
    return name.lower().endswith(".json") and ".index." in name.lower()


def is_training_file(name: str) -> bool:
    return name.lower().startswith(_TRAINING_FILES)


def _parts(name: str) -> list[str]:
    """Without the suffixes and a shard's number."""
    stem, *rest = re.sub(r"-[0-9]+-of-[0-9]+|(?<=^consolidated)\.[0-9]{2}(?=\.)", "", name.lower()).split(".")
    return [stem, *(part for part in rest if f".{part}" not in (*MODEL_SUFFIXES, ".json", ".index"))]


def variant_of(name: str) -> str | None:
    """`fp16` for `model.fp16.safetensors`, its shards and `model.safetensors.index.fp16.json`."""
    return next(filter(_VARIANT.fullmatch, _parts(name)[1:]), None)


def set_name(name: str) -> str:
    """The same for files that hold the same weights in another format or variant; `model.epoch2.pt` is no such twin."""
    stem, *tags = _parts(name)
    return ".".join(
        ["model" if stem in _LIBRARY_STEMS else stem, *(tag for tag in tags if not _VARIANT.fullmatch(tag))]
    )


def is_librarys_own(name: str) -> bool:
    return set_name(name) in ("model", "adapter_model")


def preference(name: str) -> tuple[bool, int, bool]:
    """Sorts twins."""
    suffix = next((rank for rank, suffix in enumerate(MODEL_SUFFIXES) if suffix in name.lower()), len(MODEL_SUFFIXES))
    return variant_of(name) is not None, suffix, name.startswith("consolidated")


def numbered_shards(path: Path) -> list[Path] | None:
    """All the files of the set that `name-00002-of-00005.ext` or `consolidated.01.pth` belongs to, present or not."""
    if is_meta_shard(path) and path.exists():
        every = [path.with_name(f"consolidated.{number:02}.pth") for number in range(100)]
        return every[: 1 + max(number for number, shard in enumerate(every) if os.path.lexists(shard))]
    if not (match := _SHARD.fullmatch(path.name)) or not 0 < int(match[2]) <= int(match[3]) <= 99_999:
        return None
    stem, number, count, suffix = match.groups()
    return [path.with_name(f"{stem}-{n:0{len(number)}}-of-{count}{suffix}") for n in range(1, int(count) + 1)]


def is_meta_shard(path: Path) -> bool:
    return bool(_META_SHARD.fullmatch(path.name))
