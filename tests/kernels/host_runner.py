"""Runs generated source on the CPU, and fails on any stray, misaligned or early access."""

import ctypes
import functools
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from cudnn_fe._graph.loops import Load
from cudnn_fe._kernels.source import piece

HERE = Path(__file__).parent
READ, WRITE, BEFORE_WAIT = 1, 2, 4
GUARD, POISON = 4096, 0xFF
CHECKED = ["-fsanitize=kernel-address", "--param=asan-instrumentation-with-call-threshold=0", "-nostdlib"]
CALL = """
template <class... A, int... I> void call(void (*f)(A...), const u64* words, Places<I...>) { f((A)words[I]...); }
"""


class Memory:
    """A kernel's buffers and its scratch in one array, with poison between them. Each is just as aligned as it says."""

    def __init__(self, kernel, buffers, scratch_bytes):
        self.kernel, self.places, end = kernel, [], 0
        sizes, alignments = [x.nbytes for x in buffers], [x.alignment for x in kernel.operands]
        for size, alignment in zip([*sizes, scratch_bytes], [*alignments, 256], strict=True):
            start = end - end % GUARD + 2 * GUARD + alignment
            end = start + size
            self.places.append(slice(start, end))
        room = np.full(end + 2 * GUARD, POISON, np.uint8)
        self.bytes = room[-room.ctypes.data % GUARD :][: end + GUARD]
        for place, buffer in zip(self.places, buffers, strict=False):
            self.bytes[place] = buffer.view(np.uint8)

    def arguments(self, address):
        words = [address + place.start for place in self.places]
        for number, operand in enumerate(self.kernel.operands):
            if operand.by_value:
                words[number] = int.from_bytes(self.bytes[self.places[number]].tobytes(), "little")
        return np.array(words, np.uint64)

    def rights(self):
        rights = np.zeros_like(self.bytes)
        written = {store.operand for loop in self.kernel.loops for store in loop.stores}
        written |= {self.kernel.attention.o.operand} if self.kernel.attention else set()
        for number, operand in enumerate(self.kernel.operands):
            rights[self.places[number]] = WRITE if number in written else READ | BEFORE_WAIT * operand.is_constant
        for load in (x for loop in self.kernel.loops for x in loop.values if isinstance(x, Load)):
            rights[self.places[load.operand]] |= READ
        rights[self.places[-1]] = READ | WRITE
        return rights

    def buffers(self):
        guards = self.bytes.copy()
        for place in self.places:
            guards[place] = POISON
        assert (guards == POISON).all(), "a guard band was written"
        return [self.bytes[place].copy() for place in self.places[:-1]]


def build(source, *options):
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/built.so"
        command = [
            "c++",
            "-std=c++17",
            "-w",
            "-shared",
            "-fPIC",
            "-ffp-contract=off",
            *options,
            "-xc++",
            "-",
            "-o",
            path,
        ]
        result = subprocess.run(command, input=source, capture_output=True, text=True)
        assert not result.returncode, result.stderr[:3000]
        return ctypes.CDLL(path, ctypes.RTLD_GLOBAL)


@functools.cache
def threads():
    library = build((HERE / "host_threads.cpp").read_text(), "-O1")
    library.launch.restype = ctypes.c_char_p
    library.launch.argtypes = [*[ctypes.c_void_p] * 2, *[ctypes.c_uint] * 4, *[ctypes.c_void_p] * 2, ctypes.c_uint64]
    return library


def run(kernel, generated, buffers):
    """The operands' bytes after the launches."""
    launch = threads().launch
    source = generated.source.replace(piece("ptx"), (HERE / "host_ptx.h").read_text())
    source += f"template <int...> struct Places {{}};{CALL}"
    places = ", ".join(map(str, range(len(buffers) + 1)))
    for x in generated.launches:
        source += f'extern "C" void run_{x.name}(const u64* words) {{ call({x.name}, words, Places<{places}>()); }}\n'
    library = build(source, "-D__device__=", "-D__forceinline__=inline", "-fno-gnu-unique", "-Wl,-Bsymbolic", *CHECKED)
    memory = Memory(kernel, buffers, generated.scratch_bytes)
    arguments, rights = memory.arguments(memory.bytes.ctypes.data), memory.rights()
    for x in generated.launches:
        shape = x.grid[0], x.block[0], x.cluster, x.shared_bytes
        where = memory.bytes.ctypes.data, rights.ctypes.data, len(rights)
        fault = launch(library[f"run_{x.name}"], arguments.ctypes.data, *shape, *where)
        assert not fault, f"{x.name}: {fault.decode()}"
    return memory.buffers()
