// Floats of eight bits. They round to nearest even, and saturate.

#ifndef HAS_FP8
template <int MANTISSA, int BIAS> DEVICE u8 to_fp8(float x, float largest) {
    if (x != x) return 0x7f;
    u32 sign = reinterpret<u32>(x) >> 24 & 0x80;
    float size = smaller(magnitude(x), largest);
    if (size < 2.0f / (1 << BIAS)) return sign | u32(rint(size * (1 << (BIAS - 1 + MANTISSA))));
    constexpr int DROPPED = 23 - MANTISSA;
    u32 bits = reinterpret<u32>(size) - ((127 - BIAS) << 23);
    return sign | (bits + (1 << (DROPPED - 1)) - 1 + (bits >> DROPPED & 1)) >> DROPPED;
}

DEVICE u8 to_e4m3(float x) { return to_fp8<3, 7>(x, 448); }
DEVICE u8 to_e5m2(float x) { return to_fp8<2, 15>(x, 57344); }

DEVICE float from_e4m3(u8 bits) {
    return (bits & 0x7f) == 0x7f ? not_a_number() : 256 * from_half((bits & 0x80) << 8 | (bits & 0x7f) << 7);
}
#endif

struct E4M3 {
    typedef u8 Bits;
    DEVICE float decode(u8 bits) { return from_e4m3(bits); }
    DEVICE u8 encode(float x) { return to_e4m3(x); }
};

struct E5M2 {
    typedef u8 Bits;
    DEVICE float decode(u8 bits) { return from_half(bits << 8); }
    DEVICE u8 encode(float x) { return to_e5m2(x); }
};
