// The types of elements, and their way to and from memory.
// A type has the `Bits` that memory holds. It decodes them to float, double or i64, and encodes any of those.

template <class T> struct Real {
    typedef T Bits;
    DEVICE T decode(T bits) { return bits; }
    DEVICE T encode(T x) { return x; }
};

struct Half {
    typedef u16 Bits;
    DEVICE float decode(u16 bits) { return from_half(bits); }
    DEVICE u16 encode(float x) { return to_half(x); }
};

#ifndef HAS_BFLOAT16
DEVICE u16 to_bfloat16(float x) {
    u32 bits = reinterpret<u32>(x);
    return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
#endif

struct Bfloat16 {
    typedef u16 Bits;
    DEVICE float decode(u16 bits) { return reinterpret<float>(u32(bits) << 16); }
    DEVICE u16 encode(float x) { return to_bfloat16(x); }
};

template <class T, i64 LOW, i64 HIGH> struct Integer {
    typedef T Bits;
    DEVICE i64 decode(T bits) { return bits; }
    DEVICE T encode(i64 x) { return clamp(x, LOW, HIGH); }
    template <class F> DEVICE T encode(F x) {
        return x >= F(HIGH) ? T(HIGH) : x <= F(LOW) ? T(LOW) : x == x ? T(rint(x)) : T(0);
    }
};

struct Boolean {
    typedef u8 Bits;
    DEVICE i64 decode(u8 bits) { return bits != 0; }
    template <class T> DEVICE u8 encode(T x) { return x != 0; }
};

template <int BYTES> struct WordOf { typedef u32 Word; };
template <> struct WordOf<1> { typedef u8 Word; };
template <> struct WordOf<2> { typedef u16 Word; };

// N neighbouring elements, which one instruction moves.
template <class Bits, int N, bool SHARE_WORDS = (sizeof(Bits) < 4)> struct alignas(N * sizeof(Bits)) Chunk {
    Bits elements[N];
    METHOD void load(const Bits* memory, Offset at) { *this = *(const Chunk*)(memory + at); }
    METHOD void store(Bits* memory, Offset at) const { *(Chunk*)(memory + at) = *this; }
    METHOD Bits get(int lane) const { return elements[lane]; }
    METHOD void set(int lane, Bits bits) { elements[lane] = bits; }
};

// Narrow elements stay packed, to save registers. Lanes are set in rising order.
template <class Bits, int N> struct alignas(N * sizeof(Bits)) Chunk<Bits, N, true> {
    static constexpr int SIZE = sizeof(Bits), PER_WORD = 4 / SIZE;
    typename WordOf<N * SIZE>::Word words[(N + PER_WORD - 1) / PER_WORD];
    METHOD void load(const Bits* memory, Offset at) { *this = *(const Chunk*)(memory + at); }
    METHOD void store(Bits* memory, Offset at) const { *(Chunk*)(memory + at) = *this; }
    METHOD Bits get(int lane) const { return words[lane / PER_WORD] >> lane % PER_WORD * SIZE * 8; }
    METHOD void set(int lane, Bits bits) {
        u32 placed = u32(typename WordOf<SIZE>::Word(bits)) << lane % PER_WORD * SIZE * 8;
        words[lane / PER_WORD] = lane % PER_WORD ? words[lane / PER_WORD] | placed : placed;
    }
};
