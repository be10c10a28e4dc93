"""Loads cuDNN and the CUDA driver on first use, and turns their statuses into errors."""

import os
from _thread import RLock

from cudnn_fe._backend import discovery
from cudnn_fe._backend.errors import BackendError, NotSupportedError

from posix.dlfcn cimport RTLD_LAZY, dlerror, dlopen, dlsym

from cudnn_fe._backend cimport cuda as cu
from cudnn_fe._backend cimport cudnn as c
from cudnn_fe._backend.process cimport begin_slow_call, end_slow_call, keep_signals_from


cdef extern from "<dlfcn.h>":
    ctypedef struct Dl_info:
        const char* dli_fname

    int RTLD_NOLOAD
    int dladdr(const void*, Dl_info*)

cdef enum:
    MISSING_SYMBOL = -1
    FORKED = -2
    REASONS_SIZE = 65536

cdef str FORK_ADVICE = (
    'this process was forked from one that had used the GPU, which CUDA forbids. Start it with "spawn" or "forkserver"'
)
cdef int loaded_cudnn = 0, loaded_driver = 0
cdef object loading = RLock()
cdef dict found = {}  # what was loaded: name -> (path, origin)


cdef int missing_symbol() noexcept nogil:
    return MISSING_SYMBOL


cdef int forked() noexcept nogil:
    return FORKED


def abandon() -> None:
    """In a forked child, make every call fail, and every destructor idle, rather than touch the parent's context."""
    for index in range(sizeof(cuda) // sizeof(void*)):
        (<void**>&cuda)[index] = <void*>forked
    for index in range(sizeof(cudnn) // sizeof(void*)):
        (<void**>&cudnn)[index] = <void*>forked


cdef void* open_library(str path, int flags=0) except? NULL:
    cdef bytes encoded = os.fsencode(path)
    cdef const char* name = encoded
    cdef void* library
    begin_slow_call()
    with nogil:
        library = dlopen(name, RTLD_LAZY | flags)
        end_slow_call(0)
    return library


cdef str path_of(void* library, const char* symbol):
    cdef Dl_info info
    return os.fsdecode(info.dli_fname) if dladdr(dlsym(library, symbol), &info) else "unknown path"


cdef int fill(void** table, bytes names, void* library) except -1:
    """A function that an older library lacks fails when it is called, not now."""
    for index, name in enumerate(names.split()):
        table[index] = dlsym(library, name)
        if table[index] == NULL:
            table[index] = <void*>missing_symbol
    return 0


cdef int load_cudnn() except -1:
    cdef void* library = open_library(discovery.CUDNN, RTLD_NOLOAD)
    cdef void* first
    origin, failures = "already in the process", []
    if library == NULL:
        for path, place in discovery.cudnn_candidates():
            library, origin = open_library(path), place
            if library != NULL:
                break
            failures.append(os.fsdecode(dlerror()))
        else:
            raise BackendError(f"cuDNN 9 was not found ({'; '.join(failures)}). {discovery.INSTALL_ADVICE}")
    fill(<void**>&cudnn, c.CUDNN_SYMBOLS, library)
    path = path_of(library, "cudnnGetVersion")
    if <void*>cudnn.cudnnGetLastErrorString == <void*>missing_symbol:
        raise BackendError(f"the library from {origin} ({path}) is not cuDNN 9. {discovery.INSTALL_ADVICE}")
    found["cuDNN"] = path, origin
    for name in discovery.companions(cudnn.cudnnGetCudartVersion() // 1000):
        load_companion(name)  # even a wheel's cuDNN may not find them by itself, and then aborts
    begin_slow_call()
    with nogil:  # the first descriptor loads further libraries, which would otherwise stall every Python thread
        if cudnn.cudnnBackendCreateDescriptor(c.BACKEND_OPERATIONGRAPH_DESCRIPTOR, &first) == c.STATUS_SUCCESS:
            cudnn.cudnnBackendDestroyDescriptor(first)
        end_slow_call(0)
    library = open_library("libcudnn_graph.so.9", RTLD_NOLOAD)
    if library != NULL:  # some releases have NVRTC within it
        keep_signals_from(library)
    return cudnn.cudnnGetVersion()


cdef tuple load_companion(str name):
    cdef void* library = open_library(name, RTLD_NOLOAD)
    origin = "already in the process"
    for path in (*discovery.companions(cudnn.cudnnGetCudartVersion() // 1000)[name], name):
        if library == NULL:
            library, origin = open_library(path), "system" if path == name else "pip wheel"
    if library == NULL:
        return None
    path = path_of(library, b"nvrtcVersion" if "nvrtc" in name else b"cublasLtGetVersion")
    if "nvrtc" in name:
        keep_signals_from(library)
        for builtins in discovery.builtins_beside(path):
            open_library(builtins)
    return found.setdefault(name, (path, origin))


cdef int load_driver() except -1:
    cdef int version
    cdef void* library = open_library(discovery.DRIVER)
    if library == NULL:
        raise BackendError(f"the NVIDIA driver was not found ({os.fsdecode(dlerror())})")
    fill(<void**>&cuda, cu.CUDA_SYMBOLS, library)
    check_cuda(cuda.cuDriverGetVersion(&version), "asking for the driver's version")
    found["driver"] = path_of(library, "cuInit"), "system"
    return version


cpdef int cudnn_version() except -1:
    """The version of cuDNN, which this loads: 91900 is 9.19.0."""
    global loaded_cudnn
    if not loaded_cudnn:
        with loading:
            loaded_cudnn = loaded_cudnn or load_cudnn()
    return loaded_cudnn


cpdef int driver_version() except -1:
    """The CUDA version of the driver, which this loads: 13000 is 13.0."""
    global loaded_driver
    if not loaded_driver:
        with loading:
            loaded_driver = loaded_driver or load_driver()
    return loaded_driver


def version_text(int version) -> str:
    return f"{version // 10000}.{version // 100 % 100}.{version % 100}"


def require_version(int since, str feature) -> None:
    if cudnn_version() < since:
        needed, loaded = version_text(since), version_text(loaded_cudnn)
        raise NotSupportedError(f"cuDNN {needed} is needed for {feature}, but this is {loaded}")


def cudnn_cuda_major() -> int:
    """The major CUDA version that the loaded cuDNN was built for."""
    cudnn_version()
    return cudnn.cudnnGetCudartVersion() // 1000


def locate(str name not None) -> tuple[str, str] | None:
    """(path, origin) of "cuDNN", the "driver" or one of cuDNN's companions, which this loads."""
    if name == "driver":
        driver_version()
    else:
        cudnn_version()
    return found.get(name) or load_companion(name)


cpdef str last_reasons():
    """What cuDNN has objected to on this thread since the last call, one distinct reason a line."""
    cdef char text[REASONS_SIZE]
    cudnn_version()
    text[0] = 0
    cudnn.cudnnGetLastErrorString(text, REASONS_SIZE)
    return digest((<bytes>text).decode(errors="replace")) if text[0] else ""


cdef str digest(str log):
    """cuDNN names an engine, then gives its reason, then each caller that passed the failure on."""
    reasons, engine, is_cause = {}, "", True
    for line in log.splitlines():
        line = line.strip().removeprefix("Warning: ").removeprefix("Error: ").replace("; Reason:", ":")
        if line.startswith('{"engineId":'):
            engine, is_cause = f"engine {line.split(':')[1].split(',')[0]}: ", True
        elif line and is_cause:
            reasons[f"  {engine}{line.removeprefix('CUDNN_STATUS_')}"], is_cause = None, not engine
    return "\n".join(reasons)


cdef object cudnn_error(int status, const char* action):
    if status == FORKED:
        return BackendError(FORK_ADVICE)
    if status == MISSING_SYMBOL:
        return NotSupportedError(f"{action.decode()} needs a newer cuDNN than {version_text(loaded_cudnn)}")
    reasons = last_reasons()
    kind = NotSupportedError if status // 1000 == c.STATUS_NOT_SUPPORTED // 1000 else BackendError
    error = kind(f"{action.decode()} failed with {cudnn.cudnnGetErrorString(status).decode()}\n{reasons}".strip())
    error.status = status
    return error


cdef object cuda_error(int status, const char* action):
    cdef const char* name = NULL
    if status == FORKED:
        return BackendError(FORK_ADVICE)
    if status == MISSING_SYMBOL:
        return NotSupportedError(f"{action.decode()} needs a newer NVIDIA driver")
    cuda.cuGetErrorName(status, &name)
    error = BackendError(f"{action.decode()} failed with {name.decode() if name else f'CUDA error {status}'}")
    error.status = status
    return error
