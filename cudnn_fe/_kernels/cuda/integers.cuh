// Division of integers rounds towards zero. Dividing by zero saturates, and leaves no remainder.

DEVICE i64 integer_divide(i64 x, i64 y) {
    if (y == 0) return x > 0 ? LARGEST_INTEGER : x < 0 ? LOWEST_INTEGER : 0;
    return y == -1 ? negate(x) : x / y;
}

DEVICE i64 integer_remainder(i64 x, i64 y) { return y == 0 || y == -1 ? 0 : x % y; }

DEVICE i64 integer_power(i64 x, i64 y) {
    if (y < 0) return x == -1 ? (y & 1 ? -1 : 1) : integer_divide(1, x);
    i64 result = 1;
    for (; y; y /= 2, x = multiply(x, x))
        if (y & 1) result = multiply(result, x);
    return result;
}
