"""Launching a plan as a CUDA graph, with its kernels' parameters patched for new addresses.

cuDNN does not promise that this is sound, so each plan must earn it. A template is learned from two captures at
addresses of our choosing, and has to predict further captures byte for byte. See docs/launching.md.
"""

from _thread import RLock

from cudnn_fe._backend.data_types import scalar_bytes
from cudnn_fe._backend.errors import Error, NotSupportedError
from cudnn_fe._runtime.program import WORKSPACE_ALIGNMENT

cimport cython
from cpython.mem cimport PyMem_Free
from libc.string cimport memcpy

from cudnn_fe._backend cimport cuda as cu
from cudnn_fe._backend.library cimport check_cuda, cuda, relax, restore
from cudnn_fe._runtime.program cimport allocate
from cudnn_fe._runtime.recording cimport Launch, record
from cudnn_fe._runtime.slots cimport Slot

PATH_NAMES = {REPLAY: "replay", RECAPTURE: "recapture", DIRECT: "direct"}

cdef enum Probe:
    FIRST, SECOND, BARELY_ALIGNED, ALIASED


cdef uint64_t probe_unit(Program program) except 0:
    return max([WORKSPACE_ALIGNMENT] + [slot.alignment for slot in program.slots])


cdef bytearray probe(Program program, Probe which, uint64_t scratch):
    """The words of a call that never runs. From FIRST to SECOND, every address moves by a distance of its own."""
    cdef bytearray room = bytearray(program.width * 8)
    cdef uint64_t* words = <uint64_t*><char*>room
    cdef uint64_t index, unit = probe_unit(program), imaginary = (<uint64_t>which + 1) << 44
    cdef Slot slot
    for index, slot in enumerate((*program.slots, None)):
        if slot is not None and slot.by_value:
            words[index] = int.from_bytes(scalar_bytes(3, slot.data_type), "little")
        elif slot is None and not program.workspace_size:
            words[index] = 0
        elif which == ALIASED and slot is not None:
            words[index] = scratch or imaginary
        else:
            words[index] = scratch if scratch and (slot is None or slot.written) else imaginary + (index << 32)
            words[index] += (index + 1) * (<uint64_t>which + 1) * unit
            words[index] += slot.alignment if which == BARELY_ALIGNED and slot is not None else 0
    return room


cdef inline uint64_t* words_of(bytearray room) noexcept:
    return <uint64_t*><char*>room


@cython.final
@cython.auto_pickle(False)
cdef class Template:
    """How a program's kernel parameters follow from the addresses of a call, and which path that allows."""

    def __cinit__(self, Program program not None):
        self.program, self.lock, self.reason = program, RLock(), ""
        self.scalars = [index for index, slot in enumerate(program.slots) if slot.by_value]

    def __dealloc__(self):
        PyMem_Free(self.patches)

    def verdict(self) -> str:
        self.prove()
        return PATH_NAMES[self.path]

    def _limit(self, str path not None) -> None:
        """Take a slower path than the proof allows, so that tests can reach each one."""
        self.prove()
        self.demote({name: value for value, name in PATH_NAMES.items()}[path], "it was limited to this path")

    cdef int demote(self, Path path, str reason) except -1:
        self.path, self.reason = max(self.path, path), reason
        return 0

    cdef int prove(self) except -1:
        cdef Program program = self.program
        cdef uint64_t scratch
        if self.path != UNPROVEN:
            return 0
        program.require_device()
        with self.lock, program.device.activated():
            if self.path != UNPROVEN:
                return 0
            try:
                return self.examine(0)
            except NotSupportedError as error:
                return self.demote(DIRECT, str(error))
            except Error:
                pass  # the driver checks the address of a fill even in a capture, so what is written must be real
            stream = program.device.worker().stream
            size = max([program.workspace_size] + [slot.size for slot in program.slots if slot.written])
            size += (ALIASED + 1) * (program.width + 1) * probe_unit(program)
            try:
                check_cuda(cuda.cuMemAllocAsync(&scratch, size, stream), "allocating memory for the proof")
                try:
                    self.examine(scratch)
                    self.reason += "SCRATCH"
                finally:
                    cuda.cuMemFreeAsync(scratch, stream)
                    cuda.cuStreamSynchronize(stream)
            except Error as error:
                self.demote(DIRECT, str(error))
        return 0

    cdef int examine(self, uint64_t scratch) except -1:
        """No call can reach the program until it has a path, so these captures may release the GIL."""
        cdef Program program = self.program
        cdef Probe which
        first, second = probe(program, FIRST, scratch), probe(program, SECOND, scratch)
        record(program, words_of(first), True)  # loads the kernels
        self.count, self.model = 0, record(program, words_of(first), True)
        other = record(program, words_of(second), True)
        if not self.predicts(record(program, words_of(first), True), words_of(first), True):
            return self.demote(DIRECT, "two captures of the same call differ")
        if other.shape == self.model.shape:
            self.learn(words_of(first), other, words_of(second))
        if not self.predicts(other, words_of(second), True):
            return self.demote(RECAPTURE, "its launches change with the addresses, beyond holding them")
        for which, kind in ((BARELY_ALIGNED, "less aligned addresses"), (ALIASED, "tensors that share a buffer")):
            call = probe(program, which, scratch)
            try:
                predicted = self.predicts(record(program, words_of(call), True), words_of(call), True)
            except Error:
                predicted = False
            if not predicted:
                return self.demote(RECAPTURE, f"it launches differently for {kind}")
        return self.demote(REPLAY, "")

    cdef int learn(self, uint64_t* words, Recording other, uint64_t* other_words) except -1:
        """A parameter that moved exactly as far as one address holds that address, plus a constant."""
        cdef size_t index, source
        sources = {other_words[source] - words[source]: source for source in range(<size_t>self.program.width)}
        sources.pop(0, None)
        PyMem_Free(self.patches)
        self.patches = NULL
        self.patches = <Patch*>allocate(other.length, sizeof(Patch))
        for index in range(other.length):
            distance = other.words[index] - self.model.words[index]
            if distance in sources:
                source = sources[distance]
                self.patches[self.count] = Patch(index, source, self.model.words[index] - words[source])
                self.count += 1
        return 0

    cdef bint predicts(self, Recording recording, uint64_t* words, bint wholly) noexcept:
        """Whether a capture has the model's shape and a call's addresses and, if `wholly`, every other byte too."""
        cdef size_t index, patched = 0
        if recording.shape != self.model.shape:
            return False
        for index in range(recording.length):
            if patched < self.count and self.patches[patched].index == index:
                if recording.words[index] != words[self.patches[patched].source] + self.patches[patched].addend:
                    return False
                patched += 1
            elif wholly and recording.words[index] != self.model.words[index]:
                return False
        return True


cdef void destroy(void* executable) noexcept:
    if executable != NULL:
        mode = relax()
        cuda.cuGraphExecDestroy(executable)
        restore(mode)


@cython.final
@cython.no_gc
cdef class Instance:
    """An instantiated CUDA graph of a program. From `aim` to the launch no Python code runs, so the GIL guards it."""

    def __cinit__(self, Template template not None):
        self.template = template
        self.words = <uint64_t*>allocate(template.program.width, 8)

    def __dealloc__(self):
        destroy(self.executable)
        PyMem_Free(self.words)

    cdef bint aim(self, uint64_t* words) except -1:
        """Make later launches perform this call. False if the plan turns out to need the direct path."""
        cdef Py_ssize_t index
        if not self.ready or self.template.path != REPLAY:
            return self.recapture(words)
        for index in self.template.scalars:
            if words[index] != self.words[index]:  # cuDNN may convert a scalar, or choose a kernel by it
                return self.recapture(words)
        self.patch(words)
        return True

    cdef int patch(self, uint64_t* words) except -1:
        cdef Patch* patch = self.template.patches
        cdef Patch* end = patch + self.template.count
        cdef uint64_t* parameters = self.current.words
        cdef void* context = self.template.program.device.context
        cdef Launch* launch
        cdef size_t index
        cdef bint changed
        self.ready = False
        for index in range(self.current.count):
            launch, changed = &self.current.launches[index], False
            while patch < end and patch.index < launch.end:
                changed |= parameters[patch.index] != words[patch.source] + patch.addend
                parameters[patch.index] = words[patch.source] + patch.addend
                patch += 1
            if changed:
                node = self.origin.launches[index].node
                check_cuda(self.current.send(index, self.executable, node, context), "setting a kernel's arguments")
        memcpy(self.words, words, self.template.program.width * 8)
        self.ready = True
        return 0

    cdef bint recapture(self, uint64_t* words) except -1:
        cdef Template template = self.template
        cdef cu.UpdateResult result
        cdef void* executable
        cdef int status, mode
        try:
            recording = record(template.program, words, False)
        except NotSupportedError as error:
            template.demote(DIRECT, str(error))
            return False
        if template.path == REPLAY and not template.predicts(recording, words, not template.scalars):
            template.demote(RECAPTURE, "a capture of a real call was not as predicted")
        self.ready = False
        is_alike = self.executable != NULL and recording.shape == self.origin.shape
        if not is_alike or cuda.cuGraphExecUpdate_v2(self.executable, recording.graph, &result) != cu.SUCCESS:
            mode = relax()
            status = cuda.cuGraphInstantiateWithFlags(&executable, recording.graph, 0)
            restore(mode)
            check_cuda(status, "instantiating the plan's CUDA graph")
            destroy(self.executable)
            self.executable, self.origin = executable, recording
        memcpy(self.words, words, template.program.width * 8)
        self.current, self.ready = recording, True
        return True
