"""The three calls of a plan: calling it, `execute`, and `bind` with `launch`."""

from cudnn_fe._backend.enums import DataType
from cudnn_fe._backend.errors import BindingError, InvalidGraphError
from cudnn_fe._runtime.libraries import ALLOCATING, allocate_on, current_stream, warn_of_lost_gradients
from cudnn_fe._runtime.owned import OwnedArray
from cudnn_fe._runtime.producers import wait_for_constant
from cudnn_fe._runtime.steps import ARGUMENT, WORKSPACE_ALIGNMENT

cimport cython
from cpython.exc cimport PyErr_Clear
from cpython.mem cimport PyMem_Free
from cpython.object cimport Py_TYPE, PyObject
from cpython.ref cimport Py_INCREF
from cpython.sequence cimport PySequence_Fast_ITEMS
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_GET_SIZE, PyTuple_New, PyTuple_SET_ITEM
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from cudnn_fe._backend cimport cuda as cu
from cudnn_fe._backend cimport dlpack as dl
from cudnn_fe._backend.device cimport Buffer, enter, leave
from cudnn_fe._backend.library cimport check_cuda, cuda
from cudnn_fe._runtime.arrays cimport MAX_RANK, View, dense_bytes, known_reader, on_host, reader_of, stream_of
from cudnn_fe._runtime.captures cimport free_dropped, is_capturing, release_finished_captures, run_captured
from cudnn_fe._runtime.loans cimport keep_until_done, return_loans
from cudnn_fe._runtime.producers cimport wait_for
from cudnn_fe._runtime.step_graph cimport allocate
from cudnn_fe._runtime.replay cimport DIRECT, UNPROVEN, Instance
from cudnn_fe._runtime.slots cimport is_doubtful
from cudnn_fe._runtime.streams cimport stream_id
from cudnn_fe._runtime.versions cimport raise_versions

ctypedef int (*QuietRead)(void*, dl.Array*) noexcept

cdef enum:
    WORDS_ON_STACK = 256
    MOST_LANES = 64

cdef uint64_t PROVED_BITS = WORKSPACE_ALIGNMENT - 1  # 0 in the proof's workspace, but not always in a keyed call's


@cython.auto_pickle(False)
cdef class Launcher:
    """Runs a step graph. `slots` parallels its slots, `order` lists those that a call fills, and `constants` maps the
    rest to their arrays. With a `setup`, the last slot is for the constants that it folds. `may_share` is as for
    `OverlapCheck`."""

    def _attach(
        self, ReplayRecipe recipe not None, tuple slots not None, list order not None, Py_ssize_t input_count,
        dict constants not None, bint replays, may_share, StepGraph setup=None,
    ):
        cdef StepGraph step_graph = recipe.step_graph
        cdef Py_ssize_t count = step_graph.width - 1 - (setup is not None)
        if self.blank_call != NULL or sorted([*order, *constants]) != list(range(count)):
            raise InvalidGraphError("a plan comes from Graph.compile, once")
        self.blank_call = <uint64_t*>allocate(step_graph.width, 8)
        self.positions = <Py_ssize_t*>allocate(len(order), sizeof(Py_ssize_t))
        for index, position in enumerate(order):
            self.positions[index] = position
        self.device = step_graph.device.index if step_graph.device is not None else 0
        self.slots, self.input_count = tuple([<Slot?>slots[position] for position in order]), input_count
        self.borrowed_slots = PySequence_Fast_ITEMS(self.slots)
        self.workspace_slot = Slot(
            "the workspace", (step_graph.workspace_size,), (1,), DataType.UINT8, WORKSPACE_ALIGNMENT, written=True
        )
        self.overlaps = OverlapCheck((*slots, self.workspace_slot), may_share, {})
        self.lanes, self.allocators, self.constants, self.replays = {}, {}, [], replays
        kept = {at: keep_constant(self, step_graph, slots[at], array, at) for at, array in constants.items()}
        if setup is not None and step_graph.device is not None:
            kept[count] = fold_constants(self, setup, step_graph.width)
            read = {datum for step in step_graph.steps for _, kind, datum, _ in step.sources if kind == ARGUMENT}
            kept = {position: owner for position, owner in kept.items() if position in read or position == count}
            for position in constants.keys() - kept.keys():
                self.blank_call[position] = 0  # its memory may serve something else
        self.constants.extend(kept.values())
        self.recipe, self.step_graph = recipe, step_graph
        release_finished_captures()

    def __dealloc__(self):
        PyMem_Free(self.blank_call)
        PyMem_Free(self.positions)

    def __call__(self, *inputs, stream=None, workspace=None):
        """Run on these inputs, and return the output, or a tuple of them, newly allocated in the inputs' library."""
        return self.call(inputs, stream, workspace, NULL)

    @cython.binding(False)  # a built-in method is called without copying its arguments; the docstring has its signature
    def execute(self, *arrays, stream=None, workspace=None):
        """execute($self, /, *arrays, stream=None, workspace=None)\n--\n
        Run on the inputs and then the outputs. Every array is checked before anything is launched.
        """
        check_count(self, arrays, -1)
        cdef Reader reader = library_of(self, arrays)
        cdef Call call = Call(choose_stream(self, reader, stream), stream is not None, NULL, False)
        run(self, &call, reader, arrays, workspace, True)
        raise_versions(arrays, self.input_count, None if call.is_mixed else reader)

    def bind(self, *arrays, stream=None, workspace=None) -> BoundCall:
        """Check the arguments of `execute` once, and keep them for any number of launches."""
        cdef BoundCall call = BoundCall.__new__(BoundCall)
        cdef const void* source
        cdef Py_ssize_t index
        cdef Slot slot
        check_count(self, arrays, -1)
        cdef Reader reader = library_of(self, arrays)
        cdef Call first = Call(choose_stream(self, reader, stream), stream is not None, NULL, False)
        call.stream, call.has_workspace = first.stream, workspace is not None
        call.words = <uint64_t*>allocate(self.step_graph.width, 8)
        call.watched = <Watched*>allocate(len(arrays), sizeof(Watched))
        call.kept = [arrays, stream, workspace, fill(self, &first, reader, call.words, arrays, workspace)]
        self.overlaps.check(call.words)
        for index, slot in enumerate(self.slots):
            if slot.by_value:
                word = &call.words[self.positions[index]]
                call.kept.append(slot.take_scalar(arrays[index], word, &source))
                if source != NULL:
                    call.watched[call.watched_count] = Watched(word, source, slot.size)
                    call.watched_count += 1
        self.step_graph.require_device()
        if stream is None and reader is not None:
            call.kept.append(current_stream(reader.library, self.device))
        if call.stream != cu.PER_THREAD_STREAM:
            call.lane = Lane(self.recipe, <size_t>call.stream)
        self.submit(call.words, call.stream, call.has_workspace, call.lane, False)
        call.launcher = self
        return call

    cdef object call(self, tuple inputs, object stream, object workspace, const uint64_t* known):
        """`known` may give the address of each input whose device, type and layout have been checked, or else 0."""
        check_count(self, inputs, self.input_count)
        cdef Reader reader = library_of(self, inputs)
        cdef Call call = Call(choose_stream(self, reader, stream), stream is not None, NULL, False)
        cdef list allocators = self.allocators.get(reader)
        if allocators is None:
            allocators = self.allocators_for(reader, &call, inputs)
        if stream is not None and call.stream != choose_stream(self, reader, None):
            arguments = inputs + tuple(allocate_on(reader.library, self.device, <size_t>call.stream, allocators))
        else:
            arguments = with_outputs(inputs, allocators)
        call.known = known
        run(self, &call, reader, arguments, workspace, workspace is not None)
        return arguments[self.input_count] if len(allocators) == 1 else arguments[self.input_count:]

    cdef list allocators_for(self, Reader reader, Call* call, tuple inputs):
        fill(self, call, reader, NULL, inputs, None)
        if reader is None or reader.library not in ALLOCATING:
            raise BindingError("outputs can be allocated only for PyTorch or CuPy inputs; give your own to execute")
        self.step_graph.require_device()
        allocators = [slot.allocator(reader.library, self.device) for slot in self.slots[self.input_count:]]
        self.allocators[reader] = allocators
        return allocators

    cdef set other_streams(self, tuple arguments, void* stream, bint is_given):
        """The current streams of the arrays' libraries, but for the call's, or None if there are none.

        It has None for an array that does not tell. Unless the stream `is_given`, it is the first library's.
        """
        cdef Py_ssize_t index
        cdef Reader reader, first = None
        cdef void* seen = NULL
        cdef void* current
        cdef set others = None
        for index in range(len(arguments)):
            if <void*>Py_TYPE(arguments[index]) == seen or (<Slot>self.slots[index]).by_value:
                continue
            seen = Py_TYPE(arguments[index])
            if type(arguments[index]) is int:
                continue
            reader, other = reader_of(arguments[index]), None
            if reader.has_streams:
                if not is_given and first is None:
                    first = reader
                if first is not None and (reader is first or (reader.library and reader.library == first.library)):
                    continue
                self.step_graph.require_device()
                reader.current_stream(self.device, &current)
                if current == stream or (current == cu.LEGACY_STREAM and stream == NULL):
                    continue
                other = <size_t>current
            others = {other, *(others or ())}
        return others

    cdef int run_among(self, set others, Call* call, uint64_t* words, bint has_workspace, kept) except -1:
        """Launch a call some of whose arrays belong to `other_streams`."""
        self.step_graph.require_device()
        joined = () if call.is_given else others - {None}  # whoever names the stream orders the work on it
        with self.step_graph.device.activated():
            for other in joined:
                wait_for(<void*><size_t>other, call.stream)
            self.submit(words, call.stream, has_workspace, None, True)
            for other in joined:
                wait_for(call.stream, <void*><size_t>other)
        if len(joined) < len(others):
            keep_until_done(self.step_graph.device, call.stream, kept)
        return 0

    cdef Lane lane_for(self, void* stream):
        cdef uint64_t key = stream_id(stream)
        if self.last_lane is not None and self.last_key == key:
            return self.last_lane
        cdef Lane lane = self.lanes.get(key)
        if lane is None:
            if len(self.lanes) >= MOST_LANES:
                del self.lanes[next(iter(self.lanes))]
            lane = self.lanes.setdefault(key, Lane(self.recipe, <size_t>stream))
        self.last_key, self.last_lane = key, lane
        return lane

    cdef int submit(self, uint64_t* words, void* stream, bint has_workspace, Lane lane, bint launch) except -1:
        """Enqueue a checked call or, without `launch`, do all that can be done ahead of that."""
        cdef StepGraph step_graph = self.step_graph
        cdef bint needs_workspace = step_graph.workspace_size and not has_workspace
        cdef Instance instance = None
        cdef Buffer buffer
        if self.recipe.path == UNPROVEN:
            self.recipe.prove()
        release_finished_captures()
        cdef bint pushed = enter(step_graph.device.context)
        try:
            if is_capturing(stream):
                return run_captured(step_graph, words, stream, needs_workspace, self) if launch else 0
            return_loans()
            if step_graph.device.retired:
                free_dropped(step_graph.device)
            if lane is None:
                lane = self.lane_for(stream)
            if needs_workspace:
                buffer = lane.reserve(stream)
                words[step_graph.width - 1] = buffer.address
            if self.replays and self.recipe.path != DIRECT and not words[step_graph.width - 1] & PROVED_BITS:
                instance = lane.instance_for(words)
            if not launch:
                return 0
            if instance is None:
                return step_graph.run(words, stream)
            return check_cuda(cuda.cuGraphLaunch(instance.executable, stream), "launching the plan")
        finally:
            leave(pushed)


cdef inline tuple with_outputs(tuple inputs, list allocators):
    cdef Py_ssize_t index, count = len(inputs)
    cdef tuple arguments = PyTuple_New(count + len(allocators))
    for index in range(len(arguments)):
        argument = inputs[index] if index < count else allocators[index - count]()
        Py_INCREF(argument)
        PyTuple_SET_ITEM(arguments, index, argument)
    return arguments


cdef inline int check_count(Launcher launcher, tuple arguments, Py_ssize_t count) except -1:
    """A count of -1 stands for all the slots."""
    if launcher.step_graph is None:
        raise InvalidGraphError("a plan comes from Graph.compile")
    if len(arguments) != (count if count >= 0 else len(launcher.slots)):
        labels = [slot.label for slot in (launcher.slots[:count] if count >= 0 else launcher.slots)]
        raise BindingError(f"the call takes {len(labels)} arguments ({'; '.join(labels)}), not {len(arguments)}")
    return 0


cdef inline Reader library_of(Launcher launcher, tuple arguments):
    """The reader of the first device array that belongs to a library with streams, or else of a constant."""
    cdef Py_ssize_t index
    cdef PyObject* argument
    cdef Reader reader
    for index in range(len(arguments)):
        argument = PyTuple_GET_ITEM(arguments, index)
        if not (<Slot>launcher.borrowed_slots[index]).by_value and type(<object>argument) is not int:
            reader = reader_of(<object>argument)
            if reader.has_streams:
                return reader
    return launcher.constant_reader


cdef inline void* choose_stream(Launcher launcher, Reader reader, object stream) except? NULL:
    cdef void* current = NULL
    if stream is not None:
        return stream_of(stream)
    if reader is not None and launcher.step_graph.device is not None:
        reader.current_stream(launcher.device, &current)
    return NULL if current == cu.LEGACY_STREAM else current


cdef inline int run(
    Launcher launcher, Call* call, Reader reader, tuple arguments, workspace, bint may_overlap
) except -1:
    cdef uint64_t room[WORDS_ON_STACK]  # not a member: reading an array may let another thread in
    cdef uint64_t* words = room
    if launcher.step_graph.width > WORDS_ON_STACK:
        words = <uint64_t*>allocate(launcher.step_graph.width, 8)
    try:
        owners = fill(launcher, call, reader, words, arguments, workspace)
        if may_overlap:
            launcher.overlaps.check(words)
        if call.is_mixed or call.is_given:
            others = launcher.other_streams(arguments, call.stream, call.is_given)
            if others is not None:
                return launcher.run_among(others, call, words, workspace is not None, (arguments, workspace, owners))
        return launcher.submit(words, call.stream, workspace is not None, None, True)
    finally:
        if words != room:
            PyMem_Free(words)


cdef list fill(Launcher launcher, Call* call, Reader reader, uint64_t* words, tuple arguments, workspace):
    """Check a call and write its words, unless that is NULL. Returns what must be kept while they are in use.

    `reader` is from `library_of`, and `check_count` has passed.
    """
    cdef Py_ssize_t index, known_count = 0 if call.known == NULL else launcher.input_count
    cdef void* usual_type = NULL if reader is None else <void*>reader.kind
    cdef PyObject* argument  # borrowed from the tuples, as is the slot
    cdef PyObject* slot
    cdef uint64_t unused
    cdef list owners = None
    cdef Reader other
    if words != NULL:
        memcpy(words, launcher.blank_call, launcher.step_graph.width * 8)
    for index in range(PyTuple_GET_SIZE(arguments)):
        argument, slot = PyTuple_GET_ITEM(arguments, index), launcher.borrowed_slots[index]
        word = &words[launcher.positions[index]] if words != NULL else &unused
        is_usual = <void*>Py_TYPE(<object>argument) == usual_type
        call.is_mixed |= not (is_usual or (<Slot>slot).by_value)
        if index < known_count and is_usable(call.known[index], <Slot>slot):
            word[0] = call.known[index]
            continue
        if is_usual:
            if fits(<Slot>slot, <object>argument, reader, launcher.device, word):
                continue
        elif not (<Slot>slot).by_value and type(<object>argument) is not int:
            other = known_reader(<object>argument)  # as of a module's parameters among plain tensors
            if other is not None and fits(<Slot>slot, <object>argument, other, launcher.device, word):
                continue
        owner = (<Slot>slot).take(<object>argument, word, launcher.device, call.stream)
        if owner is not None:
            owners = [owner, owners]
    if workspace is not None and launcher.step_graph.workspace_size:
        owners = [take_workspace(launcher, workspace, &words[launcher.step_graph.width - 1], call.stream), owners]
    if not launcher.was_called and words != NULL:  # asking at every call would cost as much as reading the arrays
        launcher.was_called = True
        warn_of_lost_gradients([x.label for x in launcher.slots], arguments)
    return owners


cdef inline bint fits(Slot slot, object argument, Reader reader, int device, uint64_t* word) except -1:
    """The common case of `Slot.take`, without its copies. If this says no, `take` decides and gives the reason."""
    cdef int64_t room[MAX_RANK]
    cdef dl.Array array
    cdef int axis
    if slot.packed:
        return False
    if reader.table == NULL:
        if not reader.peek(argument, &array, room):
            return False
    elif (<QuietRead>reader.table.dltensor_from_py_object_no_sync)(<void*>argument, &array):
        PyErr_Clear()
        return False
    cdef uint64_t address = <uint64_t>array.data + array.byte_offset
    if is_doubtful(slot, address) or array.data == NULL:
        return False
    if (array.dtype.code | array.dtype.bits << 8 | <unsigned>array.dtype.lanes << 16) != slot.element:
        return False
    if array.ndim != slot.rank or array.strides == NULL:
        return False
    for axis in range(slot.rank):
        if array.shape[axis] != slot.dims[axis] or (array.strides[axis] != slot.strides[axis] and slot.dims[axis] != 1):
            return False
    if slot.by_value:
        if array.device.device_type != dl.DEVICE_CPU:
            return False
        word[0] = 0
        memcpy(word, <void*>address, slot.size)
        return True
    word[0] = address
    return array.device.device_type == dl.DEVICE_CUDA and array.device.device_id == device and is_usable(address, slot)


cdef inline bint is_usable(uint64_t address, Slot slot) noexcept:
    return not (address & (slot.alignment - 1) or slot.by_value or is_doubtful(slot, address))


cdef object take_workspace(Launcher launcher, object workspace, uint64_t* word, void* stream):
    cdef Slot slot = launcher.workspace_slot
    cdef View view
    if type(workspace) is int:
        if workspace == slot.size:
            slot.refuse(f"it takes an array or its address, not its size, {workspace}")
        return slot.take(workspace, word, launcher.device, stream)
    owner = slot.view(workspace, &view, stream)
    if dense_bytes(&view) < slot.size:
        held = "has gaps" if dense_bytes(&view) < 0 else f"has {dense_bytes(&view)}"
        slot.refuse(f"the plan needs {slot.size} dense bytes, but the array {held}")
    slot.check_place(&view, launcher.device)
    word[0] = view.address
    return owner


cdef object keep_constant(Launcher launcher, StepGraph step_graph, Slot slot, object array, Py_ssize_t position):
    """Bind a constant for good. One in host memory is copied to the device."""
    cdef uint64_t* word = &launcher.blank_call[position]
    cdef View view
    if slot.by_value:
        return slot.take(array, word, launcher.device, NULL)
    owner = slot.view(array, &view, NULL)
    slot.check_layout(&view)
    if step_graph.device is None:
        return array
    if on_host(&view):
        buffer = slot.upload(array, step_graph.device)
        word[0] = buffer.address
        return buffer
    slot.check_place(&view, launcher.device)
    if reader_of(array).has_streams:
        launcher.constant_reader = reader_of(array)
    elif not isinstance(array, OwnedArray):
        wait_for_constant(step_graph.device)
    word[0] = view.address
    return array, owner


cdef Buffer fold_constants(Launcher launcher, StepGraph setup, Py_ssize_t width):
    """Run the work on constants alone, once those on the GPU are written, and return its results."""
    cdef void* producer = NULL
    cdef void* stream = setup.device.worker().stream
    if setup.width != width:
        raise InvalidGraphError("a plan comes from Graph.compile")
    if launcher.constant_reader is not None:
        launcher.constant_reader.current_stream(launcher.device, &producer)
    folded, workspace = Buffer(setup.device, setup.slots[-1].size), Buffer(setup.device, setup.workspace_size)
    launcher.blank_call[width - 2], launcher.blank_call[width - 1] = folded.address, workspace.address
    with setup.device.activated():
        if launcher.constant_reader is not None and not is_capturing(producer):
            with nogil:
                check_cuda(cuda.cuStreamSynchronize(producer), "waiting for the constants")
        setup.run(launcher.blank_call, stream)
        with nogil:
            check_cuda(cuda.cuStreamSynchronize(stream), "folding the constants")
    launcher.blank_call[width - 1] = 0
    return folded


@cython.final
@cython.auto_pickle(False)
cdef class BoundCall:
    """A plan with its arrays, stream and workspace, all checked and kept alive. `Plan.bind` makes one."""

    def __dealloc__(self):
        PyMem_Free(self.words)
        PyMem_Free(self.watched)

    @cython.binding(False)
    @cython.always_allow_keywords(False)
    def launch(self):
        """launch($self, /)\n--\n
        Enqueue the call. By-value arguments that were bound as host arrays are read again.
        """
        self.refresh()
        self.launcher.submit(self.words, self.stream, self.has_workspace, self.lane, True)

    cdef int refresh(self) except -1:
        cdef Py_ssize_t index
        if self.launcher is None:
            raise InvalidGraphError("a bound call comes from Plan.bind")
        for index in range(self.watched_count):
            memcpy(self.watched[index].word, self.watched[index].source, self.watched[index].size)
        return 0
