// A number with its position, for finding the first maximum in one pass.

template <class T, class Position> struct Placed {
    T number;
    Position position;
};

template <class T, class Position> DEVICE Placed<T, Position> swap_value(Placed<T, Position> x, int distance) {
    return {swap_value(x.number, distance), swap_value(x.position, distance)};
}

struct FirstLargest {
    template <class P> DEVICE P identity() { return {lowest<decltype(P::number)>(), decltype(P::position)(-1)}; }

    // A NaN beats every number.
    template <class P> DEVICE P combine(P x, P y) {
        const bool x_holds = x.number >= y.number || x.number != x.number;
        const bool y_holds = y.number >= x.number || y.number != y.number;
        return x_holds && (!y_holds || x.position < y.position) ? x : y;
    }
};
