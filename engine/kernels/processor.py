"""The processor that kernels are compiled for, as LLVM describes it."""

from functools import cache
from typing import Any, NamedTuple

from llvmlite import binding as llvm


class Processor(NamedTuple):
    """A processor as LLVM describes it. Compiled kernels are kept for each."""

    triple: str
    name: str
    features: str

    @property
    def converts_float16(self) -> bool:
        return self.triple.startswith(("arm64", "aarch64")) or "+f16c" in self.features.split(",")

    def target_machine(self) -> Any:
        """Return a new LLVM target machine, which makes code that can be loaded into a running process."""
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        target = llvm.Target.from_triple(self.triple)
        # These are the relocation models that numba's own JIT uses.
        relocation = "static" if target.name.startswith("x86") else "default"
        return target.create_target_machine(self.name, self.features, opt=3, reloc=relocation, jit=True)


@cache
def host() -> Processor:
    """Return this machine's processor."""
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # On some systems LLVM knows only the processor's name, which implies its features.
        features = ""
    return Processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
