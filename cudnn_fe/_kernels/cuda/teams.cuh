// Combining the values of a team of threads, always in the same order.

struct Sum {
    template <class T> DEVICE T identity() { return 0; }
    template <class T> DEVICE T combine(T x, T y) { return add(x, y); }
};

struct Product {
    template <class T> DEVICE T identity() { return 1; }
    template <class T> DEVICE T combine(T x, T y) { return multiply(x, y); }
};

struct Largest {
    template <class T> DEVICE T identity() { return lowest<T>(); }
    template <class T> DEVICE T combine(T x, T y) { return larger(x, y); }
};

struct Smallest {
    template <class T> DEVICE T identity() { return highest<T>(); }
    template <class T> DEVICE T combine(T x, T y) { return smaller(x, y); }
};

template <class T> DEVICE T swap_value(T x, int distance) {
    if constexpr (sizeof(T) == 4) {
        return reinterpret<T>(swap_in_warp(reinterpret<u32>(x), distance));
    } else {
        u64 bits = reinterpret<u64>(x), low = swap_in_warp(bits, distance);
        return reinterpret<T>(u64(swap_in_warp(bits >> 32, distance)) << 32 | low);
    }
}

template <class Op, int SPACING, int MEMBERS, class T> DEVICE T combine_in_warp(T x) {
    UNROLL for (int distance = SPACING; distance < SPACING * MEMBERS; distance *= 2)
        x = Op::combine(x, swap_value(x, distance));
    return x;
}

// A block has TEAMS teams of MEMBERS threads, which lie SPACING apart. Each member gets its team's results.
// Two calls in a row need different rooms, since no barrier follows the reads.
template <class Op, int TEAMS, int MEMBERS, int SPACING, class T, int LANES>
DEVICE void combine_in_team(T (&x)[LANES], u32 team, u32 member, u8* room) {
    constexpr int NEAR = SPACING >= 32 ? 1 : MEMBERS < 32 / SPACING ? MEMBERS : 32 / SPACING;
    constexpr int WARPS = MEMBERS / NEAR, READERS = NEAR < WARPS ? NEAR : WARPS;
    UNROLL for (int lane = 0; lane < LANES; ++lane) x[lane] = combine_in_warp<Op, SPACING, NEAR>(x[lane]);
    if constexpr (WARPS > 1) {
        T(*totals)[LANES][TEAMS] = (T(*)[LANES][TEAMS])room;
        if (member % NEAR == 0) {
            UNROLL for (int lane = 0; lane < LANES; ++lane) totals[member / NEAR][lane][team] = x[lane];
        }
        sync_block();
        if constexpr (LANES == 1) {
            T result = totals[member % READERS][0][team];
            UNROLL for (int warp = READERS; warp < WARPS; warp += READERS)
                result = Op::combine(result, totals[warp + member % READERS][0][team]);
            x[0] = combine_in_warp<Op, SPACING, READERS>(result);
        } else {  // one member for each lane, since a second barrier costs less than all members doing all lanes
            for (u32 lane = member; lane < LANES; lane += MEMBERS) {
                T result = totals[0][lane][team];
                UNROLL for (int warp = 1; warp < WARPS; ++warp) result = Op::combine(result, totals[warp][lane][team]);
                totals[0][lane][team] = result;
            }
            sync_block();
            UNROLL for (int lane = 0; lane < LANES; ++lane) x[lane] = totals[0][lane][team];
        }
    }
}
