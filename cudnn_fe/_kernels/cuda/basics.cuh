// What every kernel uses. No source of ours includes a header.

#define DEVICE static __device__ __forceinline__
#define METHOD __device__ __forceinline__
#define CALLED static __device__ __attribute__((noinline))
#define UNROLL _Pragma("unroll")

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef long long i64;

constexpr i64 LARGEST_INTEGER = 0x7fffffffffffffff, LOWEST_INTEGER = -LARGEST_INTEGER - 1;

template <class To, class From> DEVICE To reinterpret(From from) {
    union { From from; To to; } both = {from};
    return both.to;
}

DEVICE float infinity() { return reinterpret<float>(0x7f800000); }
DEVICE float not_a_number() { return reinterpret<float>(0x7fffffff); }
