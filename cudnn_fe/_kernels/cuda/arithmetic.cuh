// Arithmetic that floats, doubles and integers share.

template <class T> DEVICE T lowest() { return T(0.5) == 0 ? T(LOWEST_INTEGER) : T(-infinity()); }
template <class T> DEVICE T highest() { return T(0.5) == 0 ? T(LARGEST_INTEGER) : T(infinity()); }

// A NaN wins both comparisons.
template <class T> DEVICE T larger(T x, T y) { return x > y || x != x ? x : y; }
template <class T> DEVICE T smaller(T x, T y) { return x < y || x != x ? x : y; }
template <class T> DEVICE T clamp(T x, T low, T high) { return x < low ? low : x > high ? high : x; }

// Integers wrap at 64 bits, which C++ promises only for unsigned ones.
template <class T> DEVICE T add(T x, T y) { return x + y; }
template <class T> DEVICE T subtract(T x, T y) { return x - y; }
template <class T> DEVICE T multiply(T x, T y) { return x * y; }
template <class T> DEVICE T negate(T x) { return -x; }
template <class T> DEVICE T magnitude(T x) { return fabs(x); }
DEVICE i64 add(i64 x, i64 y) { return u64(x) + u64(y); }
DEVICE i64 subtract(i64 x, i64 y) { return u64(x) - u64(y); }
DEVICE i64 multiply(i64 x, i64 y) { return u64(x) * u64(y); }
DEVICE i64 negate(i64 x) { return -u64(x); }
DEVICE i64 magnitude(i64 x) { return x < 0 ? negate(x) : x; }

// A quotient without the branches of a division, whose hard cases a count never meets.
DEVICE double mean(double total, double count) { return total / count; }
DEVICE float mean(float total, float count) {
    float inverse = quick_reciprocal(count), guess = total * inverse, rest = fma(-guess, count, total);
    return rest == rest ? fma(rest, inverse, guess) : guess;
}
