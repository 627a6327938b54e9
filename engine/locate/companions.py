"""The side files that downloaders and image tools keep under a model file's own name, such as `ink.preview.png`."""

from collections.abc import Container

from tensorloupe.engine.core.location import Location
from tensorloupe.engine.locate import knowledge
from tensorloupe.engine.readers.common import file_names

# Of several records or pictures, the earlier one counts. A user's own edits are in the plain `.json`.
RECORDS = (".json", ".civitai.info", ".cm-info.json", ".metadata.json")
PICTURES = tuple(f"{tag}.{suffix}" for tag in (".preview", "") for suffix in ("png", "jpg", "jpeg", "webp"))
ENDINGS = (*RECORDS, *PICTURES, ".yaml", ".txt", ".sha256")


def companions_of(file: Location, names: Container[str] | None = None) -> tuple[Location, ...]:
    """Return a model file's side files. `names` are those in its folder, if it has been listed already."""
    if not file_names.has_model_suffix(file.name):
        return ()

    def is_there(name: str) -> bool:
        return file.with_name(name).is_file() if names is None else name in names

    def has_closer_owner(name: str) -> bool:
        """Return whether a model has more of the name, as `a.preview.pt` has of `a.preview.png`, beside `a.pt`."""
        stem, dot, last = name.rpartition(".")
        return (
            stem != file.stem
            and dot + last in ENDINGS
            and any(is_there(stem + suffix) for suffix in file_names.MODEL_SUFFIXES)
        )

    present = [name for ending in ENDINGS if is_there(name := file.stem + ending) and not has_closer_owner(name)]
    # A `config.json` or a `vocab.txt` belongs to the folder, even beside a `config.pt`.
    return tuple(file.with_name(name) for name in present if knowledge.role_by_name(name) in (None, "preview"))
