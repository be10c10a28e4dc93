// Attention for a tile of 16 rows. A warp takes 16 keys at a time, from memory straight to the tensor cores.
// Thread 4g + t has the rows g and g + 8, which are its two halves, and of each the keys 2t, 2t + 1, 2t + 8 and 2t + 9.

DEVICE Offset own_key(int place) { return place / 2 * 8 + threadIdx.x % 4 * 2 + place % 2; }

// exp(score - top), and 0 where both are -inf.
DEVICE float weight_of(float score, float top) {
    return quick_exp2((score - (top == -infinity() ? 0 : top)) * 1.4426950408889634f);
}

// Four columns of a row, as some of the keys give them: the sums are weighed about the `top` score, and not yet divided.
// In shared memory a row's SIZE sums are followed by its top and its total weight.
template <int SIZE, int ROWS> struct Share {
    static constexpr int ROW = SIZE + 4, FLOATS = ROWS * ROW;
    Chunk<float, 4> sums;
    float top, total;

    template <int COUNT> METHOD void merge(const float* room, Offset row, Offset column) {
        const float* const first = room + row * ROW;
        sums = {}, top = first[SIZE], total = 0;
        UNROLL for (int share = 1; share < COUNT; ++share) top = larger(top, first[share * FLOATS + SIZE]);
        UNROLL for (int share = 0; share < COUNT; ++share) {
            const float weight = weight_of(first[share * FLOATS + SIZE], top);
            Chunk<float, 4> own;
            own.load(first, share * FLOATS + column);
            total = fma(weight, first[share * FLOATS + SIZE + 1], total);
            UNROLL for (int lane = 0; lane < 4; ++lane) sums.set(lane, fma(weight, own.get(lane), sums.get(lane)));
        }
    }

    METHOD void leave(float* room, Offset row, Offset column) const {
        sums.store(room, row * ROW + column);
        if (!column) room[row * ROW + SIZE] = top, room[row * ROW + SIZE + 1] = total;
    }

    template <class Type, int WIDTH> METHOD void finish(typename Type::Bits* result) const {
        const float factor = total == 0 ? 0 : quick_reciprocal(total);
        UNROLL for (int first = 0; first < 4; first += WIDTH) {
            Chunk<typename Type::Bits, WIDTH> out;
            UNROLL for (int lane = 0; lane < WIDTH; ++lane) out.set(lane, Type::encode(sums.get(first + lane) * factor));
            out.store(result, first);
        }
    }
};

// The order of a sum is free, and so is that of the columns, so each thread loads neighbours.
template <class Type, int DEPTH, int SIZE, int ROWS, int WIDTH, int VALUE_WIDTH, Offset KEY_STEP, Offset VALUE_STEP>
struct Attender {
    static constexpr int RUNS = (DEPTH + 31) / 32, COLUMNS = SIZE / 8;
    typedef Run<Type, 8, WIDTH, DEPTH % 32 ? DEPTH : 0> Terms;
    Terms queries[2][RUNS], keys[2][RUNS];
    Run<Type, COLUMNS, VALUE_WIDTH, 0> values[4];
    float sums[COLUMNS][4] = {}, top[2] = {-infinity(), -infinity()}, total[2] = {};

    DEVICE void load_row(Terms (&terms)[RUNS], const u16* row) {
        UNROLL for (int run = 0; run < RUNS; ++run) terms[run].load(row, run * 32 + threadIdx.x % 4 * 8);
    }

    DEVICE void prefetch_tile(const u16* k, const u16* v, Offset first, Offset last) {
        const Offset key = smaller<Offset>(first + threadIdx.x % 16, last), is_value = threadIdx.x % 32 / 16;
        for (int term = 0; term < (is_value ? SIZE : DEPTH); term += 64)
            prefetch((is_value ? v + key * VALUE_STEP : k + key * KEY_STEP) + term);
    }

    // Spare keys repeat the last one, since what lies beyond a sequence's length may be NaN.
    METHOD void load_tile(const u16* k, const u16* v, Offset first, Offset last) {
        const Offset g = threadIdx.x % 32 / 4;
        UNROLL for (int half = 0; half < 2; ++half)
            load_row(keys[half], k + smaller<Offset>(first + half * 8 + g, last) * KEY_STEP);
        UNROLL for (int place = 0; place < 4; ++place)
            values[place].load(v + smaller<Offset>(first + own_key(place), last) * VALUE_STEP, g * COLUMNS);
    }

    // A key is hidden by a bias of -inf.
    METHOD void add_tile(float scale, const float (&biases)[2][4]) {
        float products[2][4] = {};
        UNROLL for (int term = 0; term < 8 * RUNS; term += 4) {
            const int run = term / 8, at = term % 8;
            const u32 a[4] = {queries[0][run].two(at), queries[1][run].two(at), queries[0][run].two(at + 2),
                              queries[1][run].two(at + 2)};
            UNROLL for (int half = 0; half < 2; ++half) {
                const u32 b[2] = {keys[half][run].two(at), keys[half][run].two(at + 2)};
                multiply_tiles((Type*)0, products[half], a, b);
            }
        }
        u32 weights[4] = {};
        UNROLL for (int half = 0; half < (ROWS + 7) / 8; ++half) {
            float scores[4], highest = top[half];
            UNROLL for (int place = 0; place < 4; ++place) {
                const float bias = biases[half][place];
                scores[place] = bias == -infinity() ? bias : fma(products[place / 2][half * 2 + place % 2], scale, bias);
                highest = larger(highest, scores[place]);
            }
            UNROLL for (int distance = 1; distance < 4; distance *= 2) highest = larger(highest, swapped(highest, distance));
            const float kept = weight_of(top[half], highest);
            top[half] = highest, total[half] *= kept;
            UNROLL for (int column = 0; column < 2 * COLUMNS; ++column) sums[column / 2][half * 2 + column % 2] *= kept;
            UNROLL for (int place = 0; place < 4; ++place) {
                const float weight = weight_of(scores[place], highest);
                total[half] += weight;
                weights[place / 2 * 2 + half] |= u32(Type::encode(weight)) << place % 2 * 16;
            }
        }
        UNROLL for (int column = 0; column < COLUMNS; ++column) {
            const u32 b[2] = {values[0].one(column) | values[1].one(column) << 16,
                              values[2].one(column) | values[3].one(column) << 16};
            multiply_tiles((Type*)0, sums[column], weights, b);
        }
    }

    // Leaves the warp's share.
    METHOD void leave(float* room) {
        constexpr int LANES = COLUMNS % 4 ? 1 : 4;
        UNROLL for (int half = 0; half < (ROWS + 7) / 8; ++half) {
            UNROLL for (int distance = 1; distance < 4; distance *= 2) total[half] += swapped(total[half], distance);
            const Offset own = half * 8 + threadIdx.x % 32 / 4;
            if (own >= ROWS) continue;
            float* const row = room + (threadIdx.x / 32 * ROWS + own) * Share<SIZE, ROWS>::ROW;
            UNROLL for (int first = 0; first < 2 * COLUMNS; first += LANES) {
                Chunk<float, LANES> out;
                UNROLL for (int lane = 0; lane < LANES; ++lane)
                    out.set(lane, sums[first % COLUMNS + lane][half * 2 + first / COLUMNS]);
                out.store(row, threadIdx.x % 4 * 2 * COLUMNS + first);
            }
            if (threadIdx.x % 4 == 0) row[SIZE] = top[half], row[SIZE + 1] = total[half];
        }
    }

    DEVICE float swapped(float x, int distance) { return reinterpret<float>(swap_in_warp(reinterpret<u32>(x), distance)); }
};
