"""Build every architecture of four libraries on the meta device, and keep each one's names and shapes in a folder.

    python scripts/catalogue/build.py FOLDER [LIBRARY[/NAME]...]

What the folder holds from the same release is not built again unless it is named, so a run can be interrupted.
`pack.py` makes the catalogue from the folder.
"""

import gc
import gzip
import importlib
import json
import logging
import os
import sys
import time
import warnings
from pathlib import Path

import samples

LIBRARIES = ("transformers", "timm", "torchvision", "diffusers")


def build(folder: Path, library: str, only: str) -> None:
    source = importlib.import_module(f"from_{library}")
    version = importlib.import_module(library).__version__
    (folder / library).mkdir(parents=True, exist_ok=True)
    for name in [only] if only else source.names():
        path = folder / library / f"{name}.json.gz"
        if path.exists() and not only and json.loads(gzip.decompress(path.read_bytes()))["version"] == version:
            continue
        started = time.process_time()
        try:
            record = source.describe(name) | {"name": f"{library}/{name}", "version": version}
        except Exception as error:
            print(f"{library}/{name} is left out: {error!r:.200}", flush=True)
            continue
        path.write_bytes(gzip.compress(json.dumps(record).encode(), 1))
        print(f"{library}/{name} {time.process_time() - started:.1f} s", flush=True)
        gc.collect()
        gc.freeze()  # The libraries' modules pile up, and collections would go through them again and again.


if __name__ == "__main__":
    os.environ["HF_HUB_OFFLINE"] = "1"
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    gc.set_threshold(50_000)
    samples.skip_initialisation()
    for wanted in sys.argv[2:] or LIBRARIES:
        library, _, only = wanted.partition("/")
        build(Path(sys.argv[1]), library, only)
