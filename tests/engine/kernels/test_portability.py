import subprocess
import sys

import pytest

# This runs in a process of its own, as the compiler does. A call or an undefined symbol would be to a library.
SCRIPT = """
import re
import sys
from llvmlite import binding as llvm
from tensorloupe.engine.kernels import compiler, processor

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()
processor.host = lambda: processor.Processor(*sys.argv[1:], "")
for kernel in compiler.all_kernels():
    assembly = compiler.assembly(kernel)
    calls = re.findall(r"^\\t(?:callq?|blr?)\\t.*|__chkstk|_fltused|mem(?:cpy|set|move)", assembly, re.MULTILINE)
    print(kernel.name, *calls or ["self-contained"])
"""


# On Windows, llvmlite makes ELF objects for its JIT.
@pytest.mark.parametrize("processor", [("x86_64-pc-windows-msvc-elf", "x86-64"), ("arm64-apple-darwin", "generic")])
def test_no_kernel_needs_a_library_on_the_oldest_processors(processor):
    lines = subprocess.check_output([sys.executable, "-c", SCRIPT, *processor], text=True).splitlines()
    assert len(lines) > 30
    assert [line for line in lines if not line.endswith("self-contained")] == []
