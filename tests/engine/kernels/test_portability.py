import subprocess
import sys

# This runs in a process of its own, as the compiler does. A call or an undefined symbol would be to a library.
SCRIPT = """
import re
from llvmlite import binding as llvm
from tensorloupe.engine.kernels import compiler
from tensorloupe.engine.kernels.processor import Processor

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()
# On Windows, llvmlite makes ELF objects for its JIT.
processors = [Processor("x86_64-pc-windows-msvc-elf", "x86-64", ""), Processor("arm64-apple-darwin", "generic", "")]
for kernel in compiler.all_kernels():
    module = compiler.translated(kernel)
    for processor in processors:
        machine = processor.target_machine()
        assembly = machine.emit_assembly(compiler.optimised(module.clone(), machine))
        calls = re.findall(r"^\\t(?:callq?|blr?)\\t.*|__chkstk|_fltused|mem(?:cpy|set|move)", assembly, re.MULTILINE)
        print(kernel.name, processor.triple, *calls or ["self-contained"])
"""


def test_no_kernel_needs_a_library_on_the_oldest_processors():
    lines = subprocess.check_output([sys.executable, "-c", SCRIPT], text=True).splitlines()
    assert len(lines) > 50
    assert [line for line in lines if not line.endswith("self-contained")] == []
