// Running sums across a team of threads, always in the same order.

// Gives each member the sum of `x` over the members before it, and leaves in `x` the sum over all.
// A block has TEAMS teams of MEMBERS threads, which lie SPACING apart.
template <int TEAMS, int MEMBERS, int SPACING, class T> DEVICE T scan_in_team(T& x, u32 team, u32 member) {
    constexpr int NEAR = SPACING >= 32 ? 1 : MEMBERS < 32 / SPACING ? MEMBERS : 32 / SPACING;
    constexpr int WARPS = MEMBERS / NEAR;
    T before = 0;
    UNROLL for (int distance = 1; distance < NEAR; distance *= 2) {
        const T other = swap_value(x, distance * SPACING);
        if (member & distance) before = add(other, before);
        x = add(x, other);
    }
    if constexpr (WARPS > 1) {
        T(*totals)[TEAMS] = (T(*)[TEAMS])shared_memory();
        if (member % NEAR == 0) totals[member / NEAR][team] = x;
        sync_block();
        x = 0;
        UNROLL for (int warp = 0; warp < WARPS; ++warp) {
            if (warp == member / NEAR) before = add(x, before);
            x = add(x, totals[warp][team]);
        }
        sync_block();
    }
    return before;
}
