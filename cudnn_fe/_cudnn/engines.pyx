"""cuDNN's operation graph, the engine configurations that can run it, and the plans built from those."""

from _thread import RLock

from cudnn_fe._backend.enums import BehaviorNote, KnobType, NumericalNote
from cudnn_fe._backend.errors import Error, FileFormatError, InvalidGraphError
from cudnn_fe._backend.library import require_version
from cudnn_fe._backend.text import parse_json
from cudnn_fe._cudnn.lowering import blamed

cimport cython
from libc.stdint cimport int64_t

from cudnn_fe._backend cimport cudnn as c
from cudnn_fe._backend.descriptor cimport Descriptor, create
from cudnn_fe._backend.device cimport Device, describe_profile
from cudnn_fe._backend.library cimport check, cudnn, cudnn_version, last_reasons
from cudnn_fe._backend.process cimport begin_slow_call, end_slow_call


cdef list known(object kind, list values):
    """A newer cuDNN may have members that we have no name for."""
    return [kind(value) for value in values if value in kind._value2member_map_]


@cython.final
cdef class Anywhere:
    """Stands in for a device's activation where there is only a profile."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind, error, traceback, /) -> None:
        pass


@cython.final
@cython.auto_pickle(False)
cdef class Knob:
    """A tuning parameter of an engine, with the values that it takes."""

    cdef readonly object type
    cdef readonly long long min_value, max_value, stride

    def __repr__(self) -> str:
        return f"Knob({self.type}, min_value={self.min_value}, max_value={self.max_value}, stride={self.stride})"


@cython.final
@cython.auto_pickle(False)
cdef class OperationGraph:
    """Lowered operations, finalized for a GPU or a profile."""

    cdef Descriptor descriptor, profile
    cdef Device device
    cdef int sm_count

    def __cinit__(self, list operations not None, where, int sm_count, bint dynamic_shapes, bint takes_overrides):
        self.descriptor, self.sm_count = create(c.BACKEND_OPERATIONGRAPH_DESCRIPTOR), sm_count
        self.descriptor.put(c.ATTR_OPERATIONGRAPH_OPS, c.TYPE_BACKEND_DESCRIPTOR, tuple(operations))
        if dynamic_shapes:
            require_version(90400, "dynamic shapes")
            self.descriptor.put(c.ATTR_OPERATIONGRAPH_IS_DYNAMIC_SHAPE_ENABLED, c.TYPE_BOOLEAN, True)
        if takes_overrides:
            require_version(92100, "shape overrides")
            self.descriptor.put(c.ATTR_OPERATIONGRAPH_IS_OVERRIDE_SHAPE_ENABLED, c.TYPE_BOOLEAN, True)
        if isinstance(where, Device):
            self.device = where
            self.descriptor.put(c.ATTR_OPERATIONGRAPH_HANDLE, c.TYPE_HANDLE, <size_t>self.device.worker().handle)
        else:
            require_version(90800, "device profiles")
            self.profile = describe_profile(where.to_json().encode())
        try:
            with self.activated():
                self.descriptor.finalize_without_gil("finalizing the operation graph")
        except Error as error:
            raise blamed(error, "cuDNN does not take these operations as one fusion") from None

    cdef object activated(self):
        return self.device.activated() if self.device is not None else Anywhere()

    def engine_count(self) -> int:
        return self.descriptor.integers(c.ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT, c.TYPE_INT64)[0]

    def ask(self, mode, int most) -> tuple[list, str]:
        """The best configurations by a heuristics mode, `most` of them or all for 0, and cuDNN's objections.

        cuDNN tries engines until it has as many as were asked for, so asking for one is far quicker.
        """
        cdef Descriptor query = create(c.BACKEND_ENGINEHEUR_DESCRIPTOR)
        cdef list answers = []
        query.put(c.ATTR_ENGINEHEUR_OPERATION_GRAPH, c.TYPE_BACKEND_DESCRIPTOR, self.descriptor)
        query.put(c.ATTR_ENGINEHEUR_MODE, c.TYPE_HEUR_MODE, mode)
        if self.sm_count:
            query.put(c.ATTR_ENGINEHEUR_SM_COUNT_TARGET, c.TYPE_INT32, self.sm_count)
        if self.profile is not None:
            query.put(c.ATTR_ENGINEHEUR_DEVICEPROP, c.TYPE_BACKEND_DESCRIPTOR, self.profile)
        last_reasons()
        with self.activated():
            try:
                query.finalize_without_gil(b"the heuristics query")
                most = most or query.count(c.ATTR_ENGINEHEUR_RESULTS, c.TYPE_BACKEND_DESCRIPTOR)
                if most:
                    answers = query.descriptors(c.ATTR_ENGINEHEUR_RESULTS, c.BACKEND_ENGINECFG_DESCRIPTOR, most)
            except Error as error:
                return [], str(error)
            reasons = last_reasons()
            return [configuration(self, answer) for answer in answers], reasons

    def knobs(self, long long engine) -> list:
        cdef Descriptor info, descriptor = self.engine(engine)
        cdef Knob knob
        knobs = []
        for info in descriptor.descriptors(c.ATTR_ENGINE_KNOB_INFO, c.BACKEND_KNOB_INFO_DESCRIPTOR, MOST_KNOBS):
            knob = Knob()
            knob.type = knob_type(info.integers(c.ATTR_KNOB_INFO_TYPE, c.TYPE_KNOB_TYPE)[0])
            knob.min_value = info.integers(c.ATTR_KNOB_INFO_MINIMUM_VALUE, c.TYPE_INT64)[0]
            knob.max_value = info.integers(c.ATTR_KNOB_INFO_MAXIMUM_VALUE, c.TYPE_INT64)[0]
            knob.stride = info.integers(c.ATTR_KNOB_INFO_STRIDE, c.TYPE_INT64)[0]
            knobs.append(knob)
        return knobs

    def configure(self, long long engine, dict knobs not None) -> EngineConfig:
        """The configuration with this engine and these knobs, whatever the heuristics think of it."""
        cdef Descriptor choice, descriptor = create(c.BACKEND_ENGINECFG_DESCRIPTOR)
        choices = []
        for kind, value in knobs.items():
            choice = create(c.BACKEND_KNOB_CHOICE_DESCRIPTOR)
            choice.put(c.ATTR_KNOB_CHOICE_KNOB_TYPE, c.TYPE_KNOB_TYPE, kind)
            choice.put(c.ATTR_KNOB_CHOICE_KNOB_VALUE, c.TYPE_INT64, value)
            choice.finalize()
            choices.append(choice)
        descriptor.put(c.ATTR_ENGINECFG_ENGINE, c.TYPE_BACKEND_DESCRIPTOR, self.engine(engine))
        if choices:
            descriptor.put(c.ATTR_ENGINECFG_KNOB_CHOICES, c.TYPE_BACKEND_DESCRIPTOR, tuple(choices))
        with self.activated():
            descriptor.finalize_without_gil("configuring the engine")
            return configuration(self, descriptor)

    cdef Descriptor engine(self, long long index):
        cdef Descriptor descriptor = create(c.BACKEND_ENGINE_DESCRIPTOR)
        descriptor.put(c.ATTR_ENGINE_OPERATION_GRAPH, c.TYPE_BACKEND_DESCRIPTOR, self.descriptor)
        descriptor.put(c.ATTR_ENGINE_GLOBAL_INDEX, c.TYPE_INT64, index)
        if self.sm_count:
            descriptor.put(c.ATTR_ENGINE_SM_COUNT_TARGET, c.TYPE_INT32, self.sm_count)
        if self.profile is not None:
            descriptor.put(c.ATTR_ENGINE_DEVICEPROP, c.TYPE_BACKEND_DESCRIPTOR, self.profile)
        last_reasons()
        with self.activated():
            descriptor.finalize_without_gil("choosing the engine")
        return descriptor


cdef enum:
    MOST_KNOBS = 64


def knob_type(int value):
    """A knob of a newer cuDNN goes by its number."""
    return (known(KnobType, [value]) or [value])[0]


cdef EngineConfig configuration(OperationGraph graph, Descriptor descriptor):
    cdef EngineConfig config = EngineConfig.__new__(EngineConfig)
    cdef Descriptor choice
    cdef Descriptor engine = descriptor.descriptors(c.ATTR_ENGINECFG_ENGINE, c.BACKEND_ENGINE_DESCRIPTOR, 1)[0]
    config.graph, config.descriptor, config.knobs = graph, descriptor, {}
    config.engine = engine.integers(c.ATTR_ENGINE_GLOBAL_INDEX, c.TYPE_INT64)[0]
    config.notes = frozenset(
        known(NumericalNote, engine.integers(c.ATTR_ENGINE_NUMERICAL_NOTE, c.TYPE_NUMERICAL_NOTE))
        + known(BehaviorNote, engine.integers(c.ATTR_ENGINE_BEHAVIOR_NOTE, c.TYPE_BEHAVIOR_NOTE))
    )
    config.name, values = f"eng{config.engine}", {}
    for choice in descriptor.descriptors(c.ATTR_ENGINECFG_KNOB_CHOICES, c.BACKEND_KNOB_CHOICE_DESCRIPTOR, MOST_KNOBS):
        kind = choice.integers(c.ATTR_KNOB_CHOICE_KNOB_TYPE, c.TYPE_KNOB_TYPE)[0]
        values[kind] = choice.integers(c.ATTR_KNOB_CHOICE_KNOB_VALUE, c.TYPE_INT64)[0]
    for kind, value in sorted(values.items()):  # newer releases list them in any order
        config.knobs[knob_type(kind)] = value
        config.name += f"_k{kind}={value}"
    return config


@cython.final
@cython.auto_pickle(False)
cdef class EngineConfig:
    """An engine with values for its knobs."""

    cdef OperationGraph graph
    cdef Descriptor descriptor
    cdef readonly long long engine
    cdef readonly dict knobs
    cdef readonly frozenset notes
    cdef readonly str name

    def workspace_size(self) -> int | None:
        """None where cuDNN cannot tell before the build."""
        return self.resource(c.ATTR_ENGINECFG_WORKSPACE_SIZE, c.TYPE_INT64)

    def shared_memory(self) -> int | None:
        return self.resource(c.ATTR_ENGINECFG_SHARED_MEMORY_USED, c.TYPE_INT32)

    cdef object resource(self, int attribute, int kind):
        if self.descriptor is None:
            return None
        try:
            with self.graph.activated():
                return self.descriptor.integers(attribute, kind)[0]
        except Error:
            return None

    def build(self, KernelCache kernel_cache=None) -> Descriptor:
        """The backend plan. Some engines compile their kernels here."""
        cdef Descriptor plan = new_plan()
        plan.put(c.ATTR_EXECUTION_PLAN_ENGINE_CONFIG, c.TYPE_BACKEND_DESCRIPTOR, self.descriptor)
        if self.graph.device is not None:
            plan.put(c.ATTR_EXECUTION_PLAN_HANDLE, c.TYPE_HANDLE, <size_t>self.graph.device.worker().handle)
        last_reasons()
        with self.graph.activated():
            if kernel_cache is not None:
                kernels = kernel_cache.ready_for(self.graph)
                plan.put(c.ATTR_EXECUTION_PLAN_KERNEL_CACHE, c.TYPE_BACKEND_DESCRIPTOR, kernels)
            plan.finalize_without_gil("building the plan")
        return plan


@cython.final
@cython.auto_pickle(False)
cdef class KernelCache:
    """cuDNN's cache of compiled kernels. Graphs that differ only in shapes build quickly if they share one."""

    cdef Descriptor descriptor
    cdef bytes stored
    cdef object traits
    cdef object lock

    def __cinit__(self):
        self.lock = RLock()

    def to_json(self) -> str:
        import json

        require_version(91000, "saving a kernel cache")
        if self.descriptor is None and self.stored is None:
            raise InvalidGraphError("the kernel cache is empty, since no graph has been built with it")
        text = self.stored if self.descriptor is None else self.descriptor.text(c.ATTR_KERNEL_CACHE_JSON_REPRESENTATION)
        return json.dumps(json.loads(text or "{}") | {"traits": self.traits})

    @staticmethod
    def from_json(text) -> KernelCache:
        import json

        require_version(91000, "loading a kernel cache")
        cdef KernelCache cache = KernelCache()
        contents = parse_json(text, "a kernel cache")
        if not isinstance(contents, dict):
            raise FileFormatError(f"a kernel cache must be a JSON object, not {type(contents).__name__}")
        cache.traits = contents.pop("traits", None)
        if cache.traits is not None:  # without them, nothing says which graphs its kernels are right for
            cache.stored = json.dumps(contents).encode()
        return cache

    cdef Descriptor ready_for(self, OperationGraph graph):
        """The first graph to use it decides which topology it serves."""
        cdef Descriptor descriptor
        with self.lock:
            if self.descriptor is None:
                descriptor = create(c.BACKEND_KERNEL_CACHE_DESCRIPTOR)
                if self.stored is not None:
                    attribute = c.ATTR_KERNEL_CACHE_JSON_REPRESENTATION
                    descriptor.put_raw(attribute, c.TYPE_CHAR, len(self.stored), <const char*>self.stored)
                if cudnn_version() >= 90500:
                    descriptor.put(c.ATTR_KERNEL_CACHE_OPERATION_GRAPH, c.TYPE_BACKEND_DESCRIPTOR, graph.descriptor)
                descriptor.finalize_without_gil("setting up the kernel cache")
                self.descriptor = descriptor
        return self.descriptor


def serves(KernelCache cache not None, list traits not None) -> bool:
    """A kernel cache keeps to the traits of the first graph that asks."""
    if cache.traits is None:
        cache.traits = traits
    return cache.traits == traits


def has_kernel(KernelCache cache not None, EngineConfig config not None) -> bool:
    """Whether a build of this configuration would find its kernel in the cache."""
    cdef int64_t found = 0
    with config.graph.activated():
        handle = cache.ready_for(config.graph).handle
        attribute, kind = c.ATTR_KERNEL_CACHE_IS_ENGINECFG_KERNEL_CACHED, c.TYPE_BACKEND_DESCRIPTOR
        status = cudnn.cudnnBackendGetAttribute(handle, attribute, kind, 1, &found, &config.descriptor.handle)
        check(status, "asking the kernel cache")
    return found > 0


cdef Descriptor new_plan():
    """Every CUDA graph of ours keeps its plan alive. cuDNN's own way to do so would make each launch dearer."""
    cdef Descriptor plan = create(c.BACKEND_EXECUTION_PLAN_DESCRIPTOR)
    if cudnn_version() >= 92800:
        plan.put(c.ATTR_EXECUTION_PLAN_CUDA_GRAPH_RETENTION, c.TYPE_CUDA_GRAPH_RETENTION, c.CUDA_GRAPH_RETENTION_NONE)
    return plan


def workspace_size(Descriptor plan not None) -> int:
    return plan.integers(c.ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, c.TYPE_INT64)[0]


def deserialize(bytes text not None, where) -> Descriptor:
    """The backend plan that `serialize` wrote, for a GPU or a profile."""
    cdef Descriptor plan = new_plan()
    cdef const char* data = text
    cdef Py_ssize_t length = len(text)
    last_reasons()
    with where.activated() if isinstance(where, Device) else Anywhere():
        if isinstance(where, Device):
            plan.put(c.ATTR_EXECUTION_PLAN_HANDLE, c.TYPE_HANDLE, <size_t>(<Device>where).worker().handle)
        else:
            profile = describe_profile(where.to_json().encode())
            plan.put(c.ATTR_EXECUTION_PLAN_DEVICEPROP, c.TYPE_BACKEND_DESCRIPTOR, profile)
        begin_slow_call()
        with nogil:
            attribute = c.ATTR_EXECUTION_PLAN_JSON_REPRESENTATION
            status = end_slow_call(cudnn.cudnnBackendSetAttribute(plan.handle, attribute, c.TYPE_CHAR, length, data))
        check(status, "reading the plan")
        plan.finalize_without_gil("loading the plan")
    return plan


def serialize(Descriptor plan not None) -> bytes:
    """A backend plan as cuDNN writes it, compiled kernels included."""
    return plan.text(c.ATTR_EXECUTION_PLAN_JSON_REPRESENTATION)
