// Takes the place of ptx.cuh, so that a C++ compiler can build a kernel for the CPU. host_threads.cpp runs it.

#define KERNEL(...) static void
#define CLUSTER(blocks)

extern "C" {
extern struct { unsigned x; } threadIdx, blockIdx;
u8* shared_memory();
void wait_for_earlier_kernels();
void sync_block();
void sync_cluster();
u32 swap_in_warp(u32 x, int distance);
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
inline float quick_exp2(float x) { return x < -126 ? 0 : __builtin_exp2f(x); }
inline float quick_reciprocal(float x) { return 1 / x; }
inline float quick_divide(float x, float y) { return x / y; }
