"""Compiles CUDA source with the NVRTC that belongs to the loaded cuDNN."""

import os

from cudnn_fe._backend import discovery, log
from cudnn_fe._backend.errors import BackendError, NotSupportedError
from cudnn_fe._backend.library import cudnn_cuda_major, locate

from posix.dlfcn cimport RTLD_LAZY, dlopen, dlsym

from cudnn_fe._backend.process cimport begin_slow_call, end_slow_call


cdef extern from "nvrtc_abi.h" nogil:
    const char* NVRTC_SYMBOLS

    ctypedef struct NvrtcApi:
        int (*nvrtcVersion)(int*, int*) noexcept nogil
        const char* (*nvrtcGetErrorString)(int) noexcept nogil
        int (*nvrtcGetNumSupportedArchs)(int*) noexcept nogil
        int (*nvrtcGetSupportedArchs)(int*) noexcept nogil
        int (*nvrtcCreateProgram)(void**, const char*, const char*, int, const char**, const char**) noexcept nogil
        int (*nvrtcDestroyProgram)(void**) noexcept nogil
        int (*nvrtcCompileProgram)(void*, int, const char**) noexcept nogil
        int (*nvrtcGetProgramLogSize)(void*, size_t*) noexcept nogil
        int (*nvrtcGetProgramLog)(void*, char*) noexcept nogil
        int (*nvrtcGetCUBINSize)(void*, size_t*) noexcept nogil
        int (*nvrtcGetCUBIN)(void*, char*) noexcept nogil
        int (*nvrtcGetPTXSize)(void*, size_t*) noexcept nogil
        int (*nvrtcGetPTX)(void*, char*) noexcept nogil

ctypedef int (*Measure)(void*, size_t*) noexcept nogil
ctypedef int (*Fetch)(void*, char*) noexcept nogil

cdef NvrtcApi nvrtc
cdef int loaded = 0


def nvrtc_version() -> int:
    """The version of NVRTC, which this loads: 12080 is 12.8."""
    global loaded
    loaded = loaded or load()
    return loaded


def compile_cubin(str source not None, int sm) -> bytes:
    """Machine code for the architecture. If NVRTC does not know it, PTX for an earlier one, which the driver compiles.

    A product is rounded before it is added, unless the source calls fma. The GIL is released meanwhile.
    """
    cdef void* program = NULL
    cdef int status
    cdef const char* options[4]
    cdef int count = 4 if nvrtc_version() >= 12040 else 3
    known = nearest_architecture(sm)
    cdef bytes target = f"--gpu-architecture={'sm' if known == sm else 'compute'}_{known}".encode()
    options[0], options[1], options[2] = target, b"--std=c++17", b"--fmad=false"
    options[3] = b"--minimal"  # which only saves time
    check(nvrtc.nvrtcCreateProgram(&program, source.encode(), b"kernel.cu", 0, NULL, NULL))
    try:
        begin_slow_call()
        with nogil:
            status = end_slow_call(nvrtc.nvrtcCompileProgram(program, count, options))
        if status:
            messages = output(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            check(status, messages.rstrip(b"\0").decode(errors="replace"))
        if known == sm:
            return output(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
        log.warn("this NVRTC does not know sm%d, so the driver will compile PTX for sm%d", sm, known)
        return output(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
    finally:
        nvrtc.nvrtcDestroyProgram(&program)


cdef int load() except -1:
    cdef int major, minor
    name = f"libnvrtc.so.{cudnn_cuda_major()}"
    found = locate(name)
    if found is None:
        raise BackendError(f"{name} was not found. {discovery.INSTALL_ADVICE}")
    cdef void* library = dlopen(os.fsencode(found[0]), RTLD_LAZY)
    for index, symbol in enumerate((<bytes>NVRTC_SYMBOLS).split()):
        (<void**>&nvrtc)[index] = dlsym(library, symbol)
        if (<void**>&nvrtc)[index] == NULL:
            raise BackendError(f"{found[0]} has no {symbol.decode()}. {discovery.INSTALL_ADVICE}")
    check(nvrtc.nvrtcVersion(&major, &minor))
    return major * 1000 + minor * 10


cdef int nearest_architecture(int sm) except -1:
    cdef int count
    check(nvrtc.nvrtcGetNumSupportedArchs(&count))
    cdef bytearray room = bytearray(count * sizeof(int))
    check(nvrtc.nvrtcGetSupportedArchs(<int*><char*>room))
    earlier = [known for known in memoryview(room).cast("i") if known <= sm]
    if not earlier:
        raise NotSupportedError(f"NVRTC {loaded // 1000}.{loaded % 1000 // 10} no longer compiles for sm{sm}")
    return max(earlier)


cdef bytes output(void* program, Measure measure, Fetch fetch):
    cdef size_t size
    check(measure(program, &size))
    cdef bytearray room = bytearray(size)
    check(fetch(program, room))
    return bytes(room)


cdef int check(int status, str messages="") except -1:
    if status:
        raise BackendError(f"NVRTC failed with {nvrtc.nvrtcGetErrorString(status).decode()}\n{messages}".strip())
    return 0
