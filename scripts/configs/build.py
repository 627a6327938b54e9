"""Learn and prove the config rules of each architecture of transformers, and pack those that hold into resources/.

    python scripts/configs/build.py [MODEL_TYPE...]

Results are kept in `build/configs`, so that an interrupted run goes on. Naming model types learns those again.
"""

import signal
import sys
import time
import warnings
import zipfile
from pathlib import Path

import msgspec
import torch
import transformers
from learning import learn
from proving import prove
from transformers.models.auto.configuration_auto import CONFIG_MAPPING_NAMES

from tensorloupe.engine.configs.rules import ARCHIVE

RESULTS = Path(__file__).parents[2] / "build" / "configs" / transformers.__version__
MOST_SECONDS = 20  # Of processor time. A few classes compute large tables as they are built.


class OutOfTime(BaseException):
    """An architecture takes too long. This passes through the handlers for what the library refuses."""


def _on_timer(*_: object) -> None:
    raise OutOfTime(f"it takes over {MOST_SECONDS} s")


def learn_and_prove(model_type: str) -> str:
    """Keep an architecture's rules, or the reason why it has none. Return which it was."""
    proven, refused = RESULTS / f"{model_type}.json", RESULTS / f"{model_type}.txt"
    proven.unlink(missing_ok=True)
    refused.unlink(missing_ok=True)
    signal.signal(signal.SIGPROF, _on_timer)
    signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
    try:
        rules = learn(model_type)
        prove(rules)
    except (Exception, OutOfTime) as error:
        reason = " ".join(f"{type(error).__name__}: {error}".split())[:200]
        refused.write_text(reason + "\n")
        return reason
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    proven.write_bytes(msgspec.json.encode(rules))
    return "proven"


def pack() -> None:
    proven = sorted(RESULTS.glob("*.json"))
    with zipfile.ZipFile(ARCHIVE, "w") as archive:
        for path in proven:
            # A fixed date keeps the archive the same from one run to the next.
            archive.writestr(zipfile.ZipInfo(path.name), path.read_bytes(), zipfile.ZIP_DEFLATED, 9)
    print(f"{len(proven)} architectures, {ARCHIVE.stat().st_size:,} bytes")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    RESULTS.mkdir(parents=True, exist_ok=True)
    done = {path.stem for path in RESULTS.iterdir()}
    for model_type in sys.argv[1:] or sorted(set(CONFIG_MAPPING_NAMES) - done):
        start = time.process_time()
        print(f"{model_type}: {learn_and_prove(model_type)} ({time.process_time() - start:.0f} s)", flush=True)
    pack()
