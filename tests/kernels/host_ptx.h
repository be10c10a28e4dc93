// Takes the place of ptx.cuh, so that a C++ compiler can build a kernel for the CPU. host_threads.cpp runs it.

#define KERNEL(...) static void
#define CLUSTER(blocks)

extern "C" {
extern struct { unsigned x; } threadIdx, blockIdx;
u8* shared_memory();
u8* first_shared_memory();
void wait_for_earlier_kernels();
void sync_block();
void sync_cluster();
u32 swap_in_warp(u32 x, int distance);
void share_in_warp(const void* own, int size, void* all);
void atomic_and(u32* word, u32 mask);
void atomic_or(u32* word, u32 mask);
float from_half(u16 bits);
u16 to_half(float x);
}

#define UNARY(name) \
    inline float name(float x) { return __builtin_##name##f(x); } \
    inline double name(double x) { return __builtin_##name(x); }
#define BINARY(name) \
    inline float name(float x, float y) { return __builtin_##name##f(x, y); } \
    inline double name(double x, double y) { return __builtin_##name(x, y); }
UNARY(fabs) UNARY(rint) UNARY(trunc) UNARY(ceil) UNARY(floor) UNARY(sqrt) UNARY(exp) UNARY(expm1) UNARY(log)
UNARY(log1p) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(tanh) UNARY(erf) BINARY(fmod) BINARY(pow) BINARY(atan2)

inline float fma(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
inline double fma(double x, double y, double z) { return __builtin_fma(x, y, z); }
template <class T> T rsqrt(T x) { return 1 / sqrt(x); }
inline void let_next_kernel_start() {}
inline void prefetch(const void*) {}
inline float quick_exp2(float x) { return x < -126 ? 0 : __builtin_exp2f(x); }
inline float quick_reciprocal(float x) { return 1 / x; }
inline float quick_divide(float x, float y) { return x / y; }

inline bool any_in_warp(bool holds) {
    u32 any = holds;
    for (int distance = 1; distance < 32; distance *= 2) any |= swap_in_warp(any, distance);
    return any;
}

inline u32 spread_bytes(u32 x) { return (x & 0xff) | (x & 0xff00) << 8; }

inline u32 subtract_halves(u32 x, u32 y) {
    return to_half(from_half(x) - from_half(y)) | u32(to_half(from_half(x >> 16) - from_half(y >> 16))) << 16;
}

// PTX's layout for m16n8k16. Thread 4g + t has terms 2t, 2t + 1, 2t + 8 and 2t + 9: of the rows g and g + 8 of a, and of
// the column g of b. Its sums are those of the same rows, in the columns 2t and 2t + 1.
template <class Type> void multiply_tiles(Type*, float (&sums)[4], const u32 (&a)[4], const u32 (&b)[2]) {
    const u32 own[6] = {a[0], a[1], a[2], a[3], b[0], b[1]}, lane = threadIdx.x % 32;
    u32 all[32][6];
    share_in_warp(own, sizeof(own), all);
    for (int sum = 0; sum < 4; ++sum) {
        for (int term = 0; term < 16; ++term) {
            const u32 column = lane % 4 * 2 + sum % 2, t = term % 8 / 2, shift = term % 2 * 16;
            const u16 x = all[lane / 4 * 4 + t][sum / 2 + term / 8 * 2] >> shift;
            const u16 y = all[column * 4 + t][4 + term / 8] >> shift;
            sums[sum] += Type::decode(x) * Type::decode(y);
        }
    }
}
