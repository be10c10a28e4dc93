"""Times a step graph on the GPU's own clock."""

from libc.stdint cimport uint64_t

from cudnn_fe._backend.device cimport Worker
from cudnn_fe._backend.library cimport check_cuda, cuda
from cudnn_fe._runtime.step_graph cimport StepGraph
from cudnn_fe._runtime.recording cimport capture


def gpu_seconds(StepGraph step_graph not None, list call not None, int repeats, int rounds) -> float:
    """The least time of one call, given as its words, over some rounds. It returns when the GPU has finished.

    A round is one CUDA graph of `repeats` calls, so the host's cost of launching is not in it.
    """
    cdef bytearray room = bytearray(b"".join([word.to_bytes(8, "little") for word in call]))
    cdef uint64_t* words = <uint64_t*><char*>room
    cdef void* graph = NULL
    cdef void* executable = NULL
    cdef void* events[2]
    cdef int status
    cdef float milliseconds, least = 1e30
    step_graph.require_device()
    if len(call) != step_graph.width or repeats < 1 or rounds < 1:
        raise ValueError(f"the step graph takes {step_graph.width} words, at least once")
    cdef Worker worker = step_graph.device.worker()
    events[0] = events[1] = NULL
    with step_graph.device.activated(), nogil:
        try:
            with gil:
                capture(step_graph, words, repeats, &graph)
            check_cuda(cuda.cuGraphInstantiateWithFlags(&executable, graph, 0), "instantiating the plan's CUDA graph")
            check_cuda(cuda.cuEventCreate(&events[0], 0) or cuda.cuEventCreate(&events[1], 0), "creating an event")
            for _ in range(rounds):
                # The first launch keeps the GPU busy while the host enqueues the one that is timed.
                status = (
                    cuda.cuGraphLaunch(executable, worker.stream)
                    or cuda.cuEventRecord(events[0], worker.stream)
                    or cuda.cuGraphLaunch(executable, worker.stream)
                    or cuda.cuEventRecord(events[1], worker.stream)
                    or cuda.cuStreamSynchronize(worker.stream)
                    or cuda.cuEventElapsedTime(&milliseconds, events[0], events[1])
                )
                check_cuda(status, "timing the plan")
                least = min(least, milliseconds)
        finally:
            for index in range(2):
                if events[index] != NULL:
                    cuda.cuEventDestroy_v2(events[index])
            if executable != NULL:
                cuda.cuGraphExecDestroy(executable)
            if graph != NULL:
                cuda.cuGraphDestroy(graph)
    return least / repeats / 1000
