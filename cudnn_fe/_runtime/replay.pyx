"""Launching a plan as a CUDA graph, with its kernels' parameters patched for new addresses.

cuDNN does not promise that this is sound, so each plan must earn it. A recipe is learned from two captures at
addresses of our choosing, and has to predict further captures byte for byte. See docs/launching.md.
"""

from _thread import RLock

from cudnn_fe._backend.data_types import scalar_bytes
from cudnn_fe._backend.errors import Error, NotSupportedError
from cudnn_fe._runtime.steps import WORKSPACE_ALIGNMENT

cimport cython
from cpython.mem cimport PyMem_Free
from libc.string cimport memcmp, memcpy

from cudnn_fe._backend cimport cuda as cu
from cudnn_fe._backend.library cimport check_cuda, cuda, relax, restore
from cudnn_fe._runtime.step_graph cimport allocate
from cudnn_fe._runtime.recording cimport Launch, record
from cudnn_fe._runtime.slots cimport Slot

PATH_NAMES = {REPLAY: "replay", RECAPTURE: "recapture", DIRECT: "direct"}

cdef uint64_t IMAGINARY = 1ULL << 44, HIGH_UNIT = 1ULL << 32
cdef uint64_t LOW_HALF = HIGH_UNIT - 1

cdef enum Probe:
    FIRST, SECOND, BARELY_ALIGNED, ALIASED


cdef bytearray probe(StepGraph step_graph, Probe which):
    """The words of a call that never runs, so its addresses are imaginary.

    From FIRST to SECOND each address, and each of its halves, moves by a distance of its own.
    """
    cdef bytearray room = bytearray(step_graph.width * 8)
    cdef uint64_t* words = <uint64_t*><char*>room
    cdef uint64_t index, unit = max([WORKSPACE_ALIGNMENT] + [slot.alignment for slot in step_graph.slots])
    cdef Slot slot
    for index, slot in enumerate((*step_graph.slots, None)):
        if slot is not None and slot.by_value:
            words[index] = int.from_bytes(scalar_bytes(3, slot.data_type), "little")
        elif slot is None and not step_graph.workspace_size:
            words[index] = 0
        elif which == ALIASED and slot is not None:
            words[index] = IMAGINARY
        else:
            words[index] = IMAGINARY + (index + 1) * (<uint64_t>which + 1) * (HIGH_UNIT + unit)
            words[index] += slot.alignment if which == BARELY_ALIGNED and slot is not None else 0
    return room


cdef inline uint64_t patched(Patch* patch, uint64_t parameter, uint64_t* words) noexcept:
    return parameter & ~patch.mask | (words[patch.source] + patch.addend) & patch.mask


cdef inline uint64_t* words_of(bytearray room) noexcept:
    return <uint64_t*><char*>room


@cython.final
@cython.auto_pickle(False)
cdef class ReplayRecipe:
    """How a step graph's kernel parameters follow from the addresses of a call, and which path that allows."""

    def __cinit__(self, StepGraph step_graph not None):
        self.step_graph, self.lock, self.reason = step_graph, RLock(), ""
        self.scalars = [index for index, slot in enumerate(step_graph.slots) if slot.by_value]

    def __dealloc__(self):
        PyMem_Free(self.patches)

    def verdict(self) -> str:
        self.prove()
        return PATH_NAMES[self.path]

    def differs_from(self, ReplayRecipe other not None) -> bool:
        """Whether both can be captured, and then launch differently on the same addresses."""
        self.prove()
        other.prove()
        if self.model is None or other.model is None:
            return False
        if (self.model.shape, self.model.length) != (other.model.shape, other.model.length):
            return True
        return memcmp(self.model.words, other.model.words, self.model.length * 8) != 0

    def memset_count(self) -> int:
        """How many a replay has, for tests."""
        self.prove()
        count = self.model.count if self.model is not None else 0
        return [self.model.launches[index].kind for index in range(count)].count(cu.GRAPH_NODE_TYPE_MEMSET)

    def limit_path(self, str path not None) -> None:
        """Take a slower path than the proof allows, so that tests can reach each one."""
        self.prove()
        self.demote({name: value for value, name in PATH_NAMES.items()}[path], "it was limited to this path")

    cdef int demote(self, Path path, str reason) except -1:
        self.path, self.reason = max(self.path, path), reason
        return 0

    cdef int prove(self) except -1:
        cdef StepGraph step_graph = self.step_graph
        if self.path != UNPROVEN:
            return 0
        step_graph.require_device()
        with self.lock:
            try:
                return self.examine() if self.path == UNPROVEN else 0
            except Error as error:
                return self.demote(DIRECT, str(error))

    cdef int examine(self) except -1:
        cdef StepGraph step_graph = self.step_graph
        cdef Probe which
        first, second = probe(step_graph, FIRST), probe(step_graph, SECOND)
        record(step_graph, words_of(first))  # loads the kernels
        self.count, self.model = 0, record(step_graph, words_of(first))
        other = record(step_graph, words_of(second))
        if not self.predicts(record(step_graph, words_of(first)), words_of(first), True):
            return self.demote(DIRECT, "two captures of the same call differ")
        if other.shape == self.model.shape:
            self.learn(words_of(first), other, words_of(second))
        if not self.predicts(other, words_of(second), True):
            return self.demote(RECAPTURE, "its launches change with the addresses, beyond holding them")
        for which, kind in ((BARELY_ALIGNED, "less aligned addresses"), (ALIASED, "tensors that share a buffer")):
            call = probe(step_graph, which)
            try:
                predicted = self.predicts(record(step_graph, words_of(call)), words_of(call), True)
            except Error:
                predicted = False
            if not predicted:
                return self.demote(RECAPTURE, f"it launches differently for {kind}")
        return self.demote(REPLAY, "")

    cdef int learn(self, uint64_t* words, Recording other, uint64_t* other_words) except -1:
        """A parameter that moved exactly as far as one address holds that address, plus a constant.

        Half of one may move alone: padding in a structure keeps what an earlier address left on the stack.
        """
        cdef size_t index, source
        cdef uint64_t mask, distance
        sources = {}
        for source in range(<size_t>self.step_graph.width):
            for mask in (LOW_HALF, ~LOW_HALF, ~(<uint64_t>0)):
                sources[(other_words[source] - words[source]) & mask] = source, mask
        sources.pop(0, None)
        self.patches = <Patch*>allocate(other.length, sizeof(Patch))
        for index in range(other.length):
            distance = other.words[index] - self.model.words[index]
            if distance in sources:
                source, mask = sources[distance]
                addend = (self.model.words[index] & mask) - (words[source] & mask)
                self.patches[self.count] = Patch(index, source, addend, mask)
                self.count += 1
        return 0

    cdef bint predicts(self, Recording recording, uint64_t* words, bint wholly) noexcept:
        """Whether a capture has the model's shape and a call's addresses and, if `wholly`, every other byte too."""
        cdef size_t index, done = 0
        if recording.shape != self.model.shape:
            return False
        for index in range(recording.length):
            if done < self.count and self.patches[done].index == index:
                rest = self.model.words[index] if wholly else recording.words[index]
                if recording.words[index] != patched(&self.patches[done], rest, words):
                    return False
                done += 1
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
    """The steps as an instantiated CUDA graph. From `aim` to the launch no Python code runs, so the GIL guards it."""

    def __cinit__(self, ReplayRecipe recipe not None):
        self.recipe = recipe
        self.words = <uint64_t*>allocate(recipe.step_graph.width, 8)

    def __dealloc__(self):
        destroy(self.executable)
        PyMem_Free(self.words)

    cdef bint aim(self, uint64_t* words) except -1:
        """Make later launches perform this call. False if the plan turns out to need the direct path."""
        cdef Py_ssize_t index
        if not self.ready or self.recipe.path != REPLAY:
            return self.recapture(words)
        for index in self.recipe.scalars:
            if words[index] != self.words[index]:  # cuDNN may convert a scalar, or choose a kernel by it
                return self.recapture(words)
        return self.patch(words) or self.recapture(words)

    cdef bint patch(self, uint64_t* words) noexcept:
        """False if the driver refuses, as it does to move a fill to another kind of memory."""
        cdef Patch* patch = self.recipe.patches
        cdef Patch* end = patch + self.recipe.count
        cdef uint64_t* parameters = self.current.words
        cdef void* context = self.recipe.step_graph.device.context
        cdef Launch* launch
        cdef size_t index
        cdef bint changed
        self.ready = False
        for index in range(self.current.count):
            launch, changed = &self.current.launches[index], False
            while patch < end and patch.index < launch.end:
                value = patched(patch, parameters[patch.index], words)
                changed |= parameters[patch.index] != value
                parameters[patch.index] = value
                patch += 1
            if changed and self.current.send(index, self.executable, self.origin.launches[index].node, context):
                return False
        memcpy(self.words, words, self.recipe.step_graph.width * 8)
        self.ready = True
        return True

    cdef bint recapture(self, uint64_t* words) except -1:
        cdef ReplayRecipe recipe = self.recipe
        cdef cu.UpdateResult result
        cdef void* executable
        cdef int status, mode
        try:
            recording = record(recipe.step_graph, words)
        except NotSupportedError as error:
            recipe.demote(DIRECT, str(error))
            return False
        if recipe.path == REPLAY and not recipe.predicts(recording, words, not recipe.scalars):
            recipe.demote(RECAPTURE, "a capture of a real call was not as predicted")
        self.ready = False
        is_alike = self.executable != NULL and recording.shape == self.origin.shape
        if not is_alike or cuda.cuGraphExecUpdate_v2(self.executable, recording.graph, &result) != cu.SUCCESS:
            mode = relax()
            status = cuda.cuGraphInstantiateWithFlags(&executable, recording.graph, 0)
            restore(mode)
            check_cuda(status, "instantiating the plan's CUDA graph")
            destroy(self.executable)
            self.executable, self.origin = executable, recording
        memcpy(self.words, words, recipe.step_graph.width * 8)
        self.current, self.ready = recording, True
        return True
