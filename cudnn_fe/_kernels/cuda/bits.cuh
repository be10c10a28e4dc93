// Booleans that are packed eight to a byte, lowest bit first.

// N neighbouring bits of one byte.
template <int N> struct BitChunk {
    u32 bits;
    METHOD void load(const u8* memory, Offset at) { bits = memory[at / 8] >> at % 8; }
    METHOD u8 get(int lane) const { return bits >> lane & 1; }
    METHOD void set(int lane, u8 bit) { bits = lane ? bits | bit << lane : bit; }

    // Other threads may own the byte's other bits. Atomics need a whole word, and leave the rest of it as it is.
    METHOD void store(u8* memory, Offset at) const {
        u8* byte = memory + at / 8;
        if constexpr (N == 8) {
            *byte = bits;
        } else {
            u32* word = (u32*)(byte - u64(byte) % 4);
            u32 shift = u64(byte) % 4 * 8 + at % 8, zeros = bits ^ ((1 << N) - 1);
            if (bits) atomic_or(word, bits << shift);
            if (zeros) atomic_and(word, ~(zeros << shift));
        }
    }
};
