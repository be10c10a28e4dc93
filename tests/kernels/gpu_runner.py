"""Runs generated source on the GPU, through CuPy."""

import numpy as np
from host_runner import Memory

from cudnn_fe._backend.nvrtc import compile_cubin
from cudnn_fe._kernels import generate


class Loaded:
    """A kernel, built for the current GPU."""

    def __init__(self, kernel, multiprocessors=None, newest=1000):
        """It uses only what the architecture `newest` has."""
        import cupy

        cupy.cuda.runtime.free(0)  # makes the context
        device = cupy.cuda.Device()
        sm = int(device.compute_capability)
        self.generated = generate(kernel, min(sm, newest), multiprocessors or device.attributes["MultiProcessorCount"])
        self.module = cupy.cuda.Module()
        self.module.load(compile_cubin(self.generated.source, sm))

    def launch(self, words):
        for x in self.generated.launches:
            self.module.get_function(x.name)(x.grid, x.block, tuple(map(np.uint64, words)), x.shared_bytes)


def run(kernel, buffers, multiprocessors, newest):
    """The operands' bytes after the launches, which give the same bits twice."""
    import cupy

    loaded = Loaded(kernel, multiprocessors, newest)
    memory = Memory(kernel, buffers, loaded.generated.scratch_bytes)
    copies = [cupy.asarray(memory.bytes) for _ in range(2)]
    for copy in copies:
        loaded.launch(memory.arguments(copy.data.ptr))
    memory.bytes[:] = copies[0].get()
    assert np.array_equal(copies[1].get(), memory.bytes), "two runs differ"
    return memory.buffers()
