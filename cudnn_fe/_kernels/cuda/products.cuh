// Products of few rows. A block takes TILES tiles of 16 channels, and its warps take turns along the depth.
// A thread loads runs of neighbouring terms. The order of a sum is free, so they reach the tensor cores as they lie.

// Two terms in the type of the left factor, which holds every value of 8 bits.
template <class To, class From> struct Pair {
    DEVICE u32 widened(u32 bits) { return To::encode(float(From::decode(typename From::Bits(bits)))); }
    DEVICE u32 of(u32 two) { return widened(two) | widened(two >> 8) << 16; }
};

template <class Type> struct Pair<Type, Type> {
    DEVICE u32 of(u32 two) { return two; }
};

// Conversions are too slow to keep up with memory. The HALF with the bits 0x6400 + n is 1024 + n.
template <> struct Pair<Half, Integer<signed char, -128, 127>> {
    DEVICE u32 of(u32 two) { return subtract_halves(spread_bytes(two) ^ 0x64806480, 0x64806480); }
};

#ifdef HAS_FP8
template <> struct Pair<Half, struct E4M3> {
    DEVICE u32 of(u32 two) { return halves_from_e4m3(two); }
};
#endif

template <class Left, class Right, int LEFT_WIDTH, int RIGHT_WIDTH, Offset DEPTH, int ROWS, int TILES, int WARPS,
          int BATCHES, int STEPS>
struct Multiplier {
    static constexpr int RUN = 16 / sizeof(typename Right::Bits), GROUPS = (ROWS + 7) / 8;
    static constexpr Offset END = WARPS * BATCHES * STEPS * 4 * RUN == DEPTH ? 0 : DEPTH;
    const typename Left::Bits* rows[GROUPS];         // the thread's row in each group of 8
    const typename Right::Bits* channels[TILES][2];  // and its channel in each half of a tile
    Run<Right, RUN, RIGHT_WIDTH, END> weights[STEPS][TILES][2];

    METHOD Offset first_term(int batch, int step) const {
        return (((batch * WARPS + threadIdx.x / 32) * STEPS + step) * 4 + threadIdx.x % 4) * RUN;
    }

    METHOD void load_weights(int batch) {
        UNROLL for (int tile = 0; tile < 2 * TILES; ++tile) {
            UNROLL for (int step = 0; step < STEPS; ++step)
                weights[step][tile / 2][tile % 2].load(channels[tile / 2][tile % 2], first_term(batch, step));
        }
    }

    // The first batch of weights is loaded already. Leaves each warp's sums in the room.
    METHOD void multiply(float* room) {
        float sums[TILES][GROUPS][4] = {};
        _Pragma("unroll 1") for (int batch = 0; batch < BATCHES; ++batch) {
            Run<Left, RUN, LEFT_WIDTH, END> terms[STEPS][GROUPS];
            UNROLL for (int step = 0; step < STEPS; ++step) {
                UNROLL for (int group = 0; group < GROUPS; ++group)
                    terms[step][group].load(rows[group], first_term(batch, step));
            }
            UNROLL for (int step = 0; step < STEPS; ++step) {
                UNROLL for (int tile = 0; tile < TILES; ++tile) add_step(sums[tile], weights[step][tile], terms[step]);
            }
            if (batch + 1 < BATCHES) load_weights(batch + 1);
        }
        UNROLL for (int place = 0; place < TILES * GROUPS * 4; ++place) {
            const int tile = place / 4 / GROUPS, group = place / 4 % GROUPS;
            const Offset row = group * 8 + threadIdx.x % 4 * 2 + place % 2;
            const Offset channel = tile * 16 + place % 4 / 2 * 8 + threadIdx.x % 32 / 4;
            if (row < ROWS) room[at(threadIdx.x / 32, row, channel)] = sums[tile][group][place % 4];
        }
        sync_block();
    }

    METHOD float total(const float* room, Offset row, Offset channel) const {
        float sum = room[at(0, row, channel)];
        UNROLL for (int warp = 1; warp < WARPS; ++warp) sum += room[at(warp, row, channel)];
        return sum;
    }

    DEVICE Offset at(Offset warp, Offset row, Offset channel) { return (warp * ROWS + row) * TILES * 16 + channel; }

    template <class Type, class Terms> DEVICE u32 pair(const Terms& run, int term) {
        return Pair<Left, Type>::of(run.two(term));
    }

    template <class Weights, class Terms>
    DEVICE void add_step(float (&sums)[GROUPS][4], const Weights (&halves)[2], const Terms (&terms)[GROUPS]) {
        UNROLL for (int term = 0; term < RUN; term += 4) {
            const u32 a[4] = {pair<Right>(halves[0], term), pair<Right>(halves[1], term),
                              pair<Right>(halves[0], term + 2), pair<Right>(halves[1], term + 2)};
            UNROLL for (int group = 0; group < GROUPS; ++group) {
                const u32 b[2] = {pair<Left>(terms[group], term), pair<Left>(terms[group], term + 2)};
                multiply_tiles((Left*)0, sums[group], a, b);
            }
        }
    }
};
