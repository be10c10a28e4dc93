"""Keeps NVIDIA's libraries from spoiling the process's signals and its exit."""

from cudnn_fe._backend.settings import switch

from libc.stdint cimport int64_t, uint64_t
from libc.string cimport strcmp
from posix.mman cimport PROT_READ, PROT_WRITE, mprotect
from posix.unistd cimport usleep


cdef extern from "Python.h":
    int Py_AtExit(void (*)() noexcept nogil)

cdef extern from "<pthread.h>":
    int pthread_atfork(void*, void*, void (*)() noexcept nogil)

cdef extern from "<stdatomic.h>" nogil:
    ctypedef int atomic_int
    int atomic_fetch_add(atomic_int*, int)
    int atomic_load(atomic_int*)
    void atomic_store(atomic_int*, int)

cdef extern from "<link.h>":
    ctypedef struct Elf64_Dyn:
        int64_t d_tag
        uint64_t value "d_un.d_val"

    ctypedef struct Elf64_Rela:
        uint64_t r_offset, r_info

    ctypedef struct Elf64_Sym:
        unsigned st_name

    ctypedef struct Elf64_Ehdr:
        uint64_t e_phoff
        unsigned short e_phnum

    ctypedef struct Elf64_Phdr:
        unsigned p_type
        uint64_t p_vaddr, p_memsz

    struct link_map:
        uint64_t l_addr
        Elf64_Dyn* l_ld

    enum:
        DT_NULL, DT_JMPREL, DT_PLTRELSZ, DT_STRTAB, DT_SYMTAB, PT_GNU_RELRO, RTLD_DI_LINKMAP

    ctypedef struct Dl_info:
        void* dli_fbase

    int dladdr(const void*, Dl_info*)
    int dlinfo(void*, int, void*)
    int getpagesize()

cdef atomic_int slow_calls = 0


cdef int keep_signals_from(void* library) except -1:
    """Make a library's calls of signal() do nothing, by way of its table of imports.

    While NVRTC parses, it takes SIGINT and SIGTERM from the whole process, and answers them with exit(4). It has no
    switch for that, and blocking them would protect only one thread.
    """
    cdef link_map* loaded
    if not switch("CUDNN_FE_KEEP_SIGNALS", True) or dlinfo(library, RTLD_DI_LINKMAP, &loaded):
        return 0
    cdef Elf64_Rela* imports = <Elf64_Rela*>entry(loaded, DT_JMPREL)
    cdef Elf64_Sym* symbols = <Elf64_Sym*>entry(loaded, DT_SYMTAB)
    cdef char* names = <char*>entry(loaded, DT_STRTAB)
    cdef uint64_t index, slot, page
    for index in range(entry(loaded, DT_PLTRELSZ) // sizeof(Elf64_Rela)):
        if strcmp(names + symbols[imports[index].r_info >> 32].st_name, "signal") == 0:
            slot = loaded.l_addr + imports[index].r_offset
            page = slot & -<uint64_t>getpagesize()
            if mprotect(<void*>page, 1, PROT_READ | PROT_WRITE) == 0:
                (<void**>slot)[0] = <void*>leave_signal
                if is_sealed(loaded, page):
                    mprotect(<void*>page, 1, PROT_READ)
    return 0


cdef bint is_sealed(link_map* loaded, uint64_t page) noexcept:
    """Whether the loader made the page read-only, as it does with each that ends within the RELRO segment."""
    cdef Dl_info info
    if not dladdr(loaded.l_ld, &info):
        return False
    cdef Elf64_Ehdr* header = <Elf64_Ehdr*>info.dli_fbase
    cdef Elf64_Phdr* segments = <Elf64_Phdr*>(<char*>header + header.e_phoff)
    cdef uint64_t start
    for index in range(header.e_phnum):
        if segments[index].p_type == PT_GNU_RELRO:
            start = loaded.l_addr + segments[index].p_vaddr
            return start < page + getpagesize() <= start + segments[index].p_memsz
    return False


cdef uint64_t entry(link_map* loaded, int64_t tag) noexcept:
    cdef Elf64_Dyn* found = loaded.l_ld
    while found.d_tag != tag and found.d_tag != DT_NULL:
        found += 1
    return found.value


cdef void* leave_signal(int number, void* handler) noexcept nogil:
    return NULL


cdef void begin_slow_call() noexcept:
    """Exit waits for the call's end, since it destroys cuDNN's globals even under a daemon thread that uses them."""
    atomic_fetch_add(&slow_calls, 1)


cdef int end_slow_call(int status) noexcept nogil:
    """It must come before the GIL is taken again, which at exit a daemon thread never gets."""
    atomic_fetch_add(&slow_calls, -1)
    return status


cdef void wait_for_slow_calls() noexcept nogil:
    while atomic_load(&slow_calls):
        usleep(1000)


cdef void forget_slow_calls() noexcept nogil:
    atomic_store(&slow_calls, 0)


Py_AtExit(wait_for_slow_calls)
pthread_atfork(NULL, NULL, forget_slow_calls)
