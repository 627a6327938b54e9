"""Pack the samples that `build.py` left in a folder into `resources/architectures.catalogue`.

python scripts/catalogue/pack.py FOLDER
"""

import gzip
import json
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import msgspec
from layouts import architecture_of

from tensorloupe.engine.probes.catalogue import store, well_known
from tensorloupe.engine.probes.catalogue.store import Architecture

LARGEST = 3_000_000
HINTS_FOR_A_LAYOUT = 5


def endings(pattern: str) -> Iterator[str]:
    words = pattern.split(".")
    return (".".join(words[start:]) for start in range(len(words)))


def rare_patterns(architectures: list[Architecture]) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
    """Return the anchors and the hints. A pattern is rare if few architectures have a name that ends with it."""
    counts = Counter(
        ending for one in architectures for ending in {ending for name in one.patterns for ending in endings(name)}
    )
    anchors, hints = defaultdict(set), defaultdict(set)
    for number, architecture in enumerate(architectures):
        for layout in architecture.layouts:
            fixed = architecture.patterns_in(layout.fixed or layout.required & ~layout.head)
            fixed.sort(key=lambda pattern: (counts[pattern], pattern))
            anchors[fixed[0]].add(number)
            # Hints from different modules are not all lost when one module is.
            by_module = {pattern.rpartition(".")[0]: pattern for pattern in reversed(fixed)}
            for pattern in sorted(by_module.values(), key=fixed.index)[:HINTS_FOR_A_LAYOUT]:
                hints[pattern].add(number)
    return tuple({key: sorted(index[key]) for key in sorted(index)} for index in (anchors, hints))


def module_owners(architectures: list[Architecture]) -> dict[str, list[int]]:
    """Return the architectures that have each module with a matrix, which is what an adapter can adapt."""
    owners = defaultdict(set)
    for number, architecture in enumerate(architectures):
        for pattern, ranks in zip(architecture.patterns, architecture.ranks, strict=True):
            if ranks >> 2:
                owners[pattern.removesuffix(".weight")].add(number)
    return {module: sorted(owners[module]) for module in sorted(owners)}


def pack(folder: Path) -> bytes:
    architectures, versions = [], {}
    for path in sorted(folder.glob("*/*.json.gz"), key=lambda path: (path.parent.name != "transformers", path)):
        record = json.loads(gzip.decompress(path.read_bytes()))
        versions[path.parent.name] = record["version"]
        if (architecture := architecture_of(record)).layouts:
            architectures.append(architecture)
    anchors, hints = rare_patterns(architectures)
    likeliest_last = sorted(architectures, key=lambda one: -well_known.rank(one.name))
    catalogue = store.Catalogue(
        versions=versions,
        names=[architecture.name for architecture in architectures],
        architectures=list(map(store.compress, architectures)),
        gguf={one.gguf: one.name for one in likeliest_last if one.gguf},
        anchors=store.Index.of(anchors),
        hints=store.Index.of(hints),
        modules=store.Index.of(module_owners(architectures)),
    )
    print(f"{len(architectures)} architectures, with {sum(len(one.layouts) for one in architectures)} layouts")
    return msgspec.msgpack.encode(catalogue)


if __name__ == "__main__":
    packed = pack(Path(sys.argv[1]))
    if len(packed) > LARGEST:
        sys.exit(f"The catalogue would take {len(packed):,} bytes, and may take {LARGEST:,}.")
    store.PATH.write_bytes(packed)
    print(f"{store.PATH.name}: {len(packed):,} bytes")
