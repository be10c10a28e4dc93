// Memory at coordinates that are data. A negative one counts from the end, and one out of range touches nothing.

DEVICE u64 from_front(i64 coordinate, u64 size) { return u64(coordinate) + (coordinate < 0 ? size : 0); }

template <class Elements, class Bits>
DEVICE void load_picked(Elements& elements, const Bits* memory, Offset first, i64 coordinate, u64 size, Offset step) {
    const u64 place = from_front(coordinate, size);
    elements = Elements{};
    if (place < size) elements.load(memory, first + Offset(place) * step);
}

template <class Elements, class Bits>
DEVICE void store_picked(const Elements& elements, Bits* memory, Offset first, i64 coordinate, u64 size, Offset step) {
    const u64 place = from_front(coordinate, size);
    if (place < size) elements.store(memory, first + Offset(place) * step);
}
