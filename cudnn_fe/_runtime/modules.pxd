from cudnn_fe._backend.cuda cimport LaunchConfig, LaunchSetting
from cudnn_fe._backend.device cimport Device


cdef struct Entry:  # one launch of a kernel
    void* function
    LaunchConfig config
    LaunchSetting settings[2]


cdef class Module:
    cdef readonly bytes image
    cdef readonly tuple launches
    cdef Device device
    cdef void* handle
    cdef Entry* entries


cdef int launch_all(Entry* entries, size_t count, void** parameters, void* stream) noexcept nogil
