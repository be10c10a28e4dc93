// Everything that only a GPU can do. The tests replace this one file to run kernels on a CPU.

#define KERNEL(...) extern "C" __global__ void __launch_bounds__(__VA_ARGS__)
#define CLUSTER(blocks) __attribute__((cluster_dims(blocks, 1, 1)))

extern __shared__ __attribute__((aligned(16))) u8 shared_bytes[];
DEVICE u8* shared_memory() { return shared_bytes; }

// That of the cluster's first block.
DEVICE u8* first_shared_memory() {
    u8* memory = shared_bytes;
#if __CUDA_ARCH__ >= 900
    asm("mapa.u64 %0, %0, 0;" : "+l"(memory));
#endif
    return memory;
}

// Into the L2 cache, which all blocks share, so it is safe before the wait.
DEVICE void prefetch(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

DEVICE void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

DEVICE void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

DEVICE void sync_block() { __syncthreads(); }

// It also orders the cluster's writes before its later reads.
DEVICE void sync_cluster() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

DEVICE u32 swap_in_warp(u32 x, int distance) {
    asm volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+r"(x) : "r"(distance));
    return x;
}

DEVICE bool any_in_warp(bool holds) {
    u32 any;
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; vote.sync.any.pred p, p, -1; selp.u32 %0, 1, 0, p; }"
                 : "=r"(any) : "r"(u32(holds)));
    return any;
}

DEVICE void atomic_and(u32* word, u32 mask) { asm volatile("red.and.b32 [%0], %1;" ::"l"(word), "r"(mask) : "memory"); }
DEVICE void atomic_or(u32* word, u32 mask) { asm volatile("red.or.b32 [%0], %1;" ::"l"(word), "r"(mask) : "memory"); }

DEVICE float quick_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

DEVICE float quick_reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

DEVICE float quick_divide(float x, float y) {
    asm("div.full.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
    return x;
}

DEVICE float from_half(u16 bits) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
}

DEVICE u16 to_half(float x) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}

// Puts each of the two low bytes into 16 bits of its own.
DEVICE u32 spread_bytes(u32 x) {
    asm("prmt.b32 %0, %0, 0, 0x4140;" : "+r"(x));
    return x;
}

DEVICE u32 subtract_halves(u32 x, u32 y) {
    asm("sub.rn.f16x2 %0, %0, %1;" : "+r"(x) : "r"(y));
    return x;
}

#if __CUDA_ARCH__ >= 800
// A warp adds the product of a tile of 16 x 16 and one of 16 x 8 to its sums.
#define MULTIPLY_TILES(Type, name) \
    DEVICE void multiply_tiles(struct Type*, float (&sums)[4], const u32 (&a)[4], const u32 (&b)[2]) { \
        asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." name "." name ".f32 " \
                     "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
                     : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) \
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1])); \
    }
MULTIPLY_TILES(Half, "f16")
MULTIPLY_TILES(Bfloat16, "bf16")

#define HAS_BFLOAT16
DEVICE u16 to_bfloat16(float x) {  // converting a pair is quicker than converting one
    u32 pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(0.0f), "f"(x));
    return pair;
}

DEVICE float larger(float x, float y) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
    return x;
}

DEVICE float smaller(float x, float y) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
    return x;
}
#endif

#if __CUDA_ARCH__ >= 890
#define HAS_FP8
DEVICE u32 halves_from_e4m3(u16 two) {
    u32 pair;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(two));
    return pair;
}

DEVICE float from_e4m3(u8 bits) { return from_half(halves_from_e4m3(bits)); }

DEVICE u8 to_e4m3(float x) {
    u16 pair;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(0.0f), "f"(x));
    return pair;
}

DEVICE u8 to_e5m2(float x) {
    u16 pair;
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(0.0f), "f"(x));
    return pair;
}
#endif
