// The terms of one thread of a product, loaded WIDTH at a time. Those from END on are zeros, unless that is 0.
template <class Type, int LENGTH, int WIDTH, Offset END> struct Run {
    typedef Chunk<typename Type::Bits, WIDTH> Piece;
    Piece pieces[LENGTH / WIDTH];
    METHOD void load(const typename Type::Bits* row, Offset first) {
        UNROLL for (int piece = 0; piece < LENGTH / WIDTH; ++piece) {
            pieces[piece] = Piece{};
            if (!END || first + piece * WIDTH < END) pieces[piece].load(row, first + piece * WIDTH);
        }
    }
    METHOD u32 one(int term) const { return pieces[term / WIDTH].get(term % WIDTH); }
    // The bits of an even term and the next, from the lowest bit on.
    METHOD u32 two(int term) const {
        if constexpr (WIDTH == 1) return pieces[term].words[0] | u32(pieces[term + 1].words[0]) << 8 * Piece::SIZE;
        else return pieces[term / WIDTH].words[term % WIDTH / Piece::PER_WORD] >> term % WIDTH % Piece::PER_WORD * 8;
    }
};
