"""Finds the arguments of a call whose memory reaches into an output's or the workspace's."""

cimport cython
from cpython.mem cimport PyMem_Free
from libc.stdint cimport int64_t

from cudnn_fe._runtime.slots cimport Slot
from cudnn_fe._runtime.step_graph cimport allocate

cdef enum:
    MOST_ALLOWED = 4096
    FEW_WRITTEN = 4  # up to so many, comparing every pair is quicker than sorting


@cython.final
@cython.auto_pickle(False)
cdef class OverlapCheck:
    """`slots` parallels a call's words, and `sizes` has the bytes of those that may have fewer than their slot.

    `may_share(position, written, distance)` is asked once for each overlap, where the first address is `distance`
    bytes beyond the second.
    """

    def __cinit__(self, tuple slots not None, may_share, dict sizes not None):
        cdef Slot slot
        cdef Py_ssize_t position
        self.slots, self.may_share, self.allowed = slots, may_share, set()
        self.extents = <Extent*>allocate(2 * len(slots), sizeof(Extent))
        self.written = self.extents + len(slots)
        for position, slot in enumerate(slots):
            size = sizes.get(position, slot.size)
            if size and not slot.by_value and not slot.ragged:
                self.extents[self.count] = Extent(position, size, 0, 0, 0)
                self.written[self.written_count] = self.extents[self.count]
                self.count += 1
                self.written_count += slot.written

    def __dealloc__(self):
        PyMem_Free(self.extents)

    cdef int check(self, const uint64_t* words) except -1:
        """A word of 0 stands for no memory."""
        return 0 if self.written_count <= FEW_WRITTEN and self.are_apart(words) else self.search(words)

    cdef bint are_apart(self, const uint64_t* words) noexcept:
        cdef Py_ssize_t index, other, meetings
        cdef uint64_t begin, end, address
        for index in range(self.written_count):
            begin, meetings = words[self.written[index].position], 0
            end = begin + self.written[index].size
            for other in range(self.count if begin else 0):
                address = words[self.extents[other].position]
                meetings += (address < end) & (address + self.extents[other].size > begin)
            if begin and meetings != 1:  # each meets itself
                return False
        return True

    cdef int search(self, const uint64_t* words) except -1:
        cdef Py_ssize_t index, position, low, high, middle
        cdef uint64_t begin, end
        cdef Extent* written = self.written
        cdef list found = None
        self.sort(words)
        for index in range(self.count):
            position, low, high = self.extents[index].position, 0, self.written_count
            begin = words[position]
            end = begin + self.extents[index].size if begin else 0
            while low < high:
                middle = (low + high) >> 1
                if written[middle].begin < end:
                    low = middle + 1
                else:
                    high = middle
            while low and written[low - 1].reach > begin:
                low -= 1
                if written[low].end > begin and written[low].position != position:
                    found = found or []
                    found.append((position, written[low].position, <int64_t>(begin - written[low].begin)))
        if found is not None:  # only now, since judging may let another thread in
            for overlap in found:
                self.judge(overlap)
        return 0

    cdef void sort(self, const uint64_t* words) noexcept:
        """By insertion, since the order seldom changes much between calls."""
        cdef Extent* written = self.written
        cdef Py_ssize_t index, place
        cdef uint64_t reach = 0
        cdef Extent moved
        for index in range(self.written_count):
            moved, place = written[index], index
            moved.begin = words[moved.position]
            moved.end = moved.begin + moved.size if moved.begin else 0
            while place and written[place - 1].begin > moved.begin:
                written[place] = written[place - 1]
                place -= 1
            written[place] = moved
        for index in range(self.written_count):
            written[index].reach = reach = max(reach, written[index].end)

    cdef int judge(self, tuple overlap) except -1:
        if overlap not in self.allowed:
            if not self.may_share(*overlap):
                other = self.slots[overlap[0]].label
                (<Slot>self.slots[overlap[1]]).refuse(
                    f"it overlaps {other}, which the plan could overwrite too soon; give it memory of its own"
                )
            if len(self.allowed) >= MOST_ALLOWED:
                self.allowed.clear()
            self.allowed.add(overlap)
        return 0
