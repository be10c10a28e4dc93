// Runs a kernel's threads as coroutines, and checks each access that the compiler reports to the functions at the end.
// A warp runs as far ahead as its barriers let it, so a missing barrier shows.

#undef _FORTIFY_SOURCE
#include <cstdint>
#include <cstring>
#include <setjmp.h>
#include <ucontext.h>

enum { READ = 1, WRITE = 2, BEFORE_WAIT = 4, MOST_THREADS = 8192, STACK = 1 << 16, SHARED = 48 << 10, POISON = 0xff };

struct Barrier { unsigned waiting, rounds; };
struct Thread { jmp_buf place; bool exists, is_done, has_waited; uint32_t offered; const void* shown; };

static Thread threads[MOST_THREADS];
static Barrier warps[MOST_THREADS / 32], blocks[8], cluster;
static uint8_t shared[8][2 * SHARED] __attribute__((aligned(16)));
static jmp_buf scheduler;
static unsigned current, block_size, cluster_size, shared_size, progress;
static void (*kernel)(const uint64_t*);
static const uint64_t* arguments;
static const uint8_t *memory, *rights;
static uint64_t memory_size;
static const char* fault;

extern "C" {
struct { unsigned x; } threadIdx, blockIdx;
}

static void pause() {
    if (!_setjmp(threads[current].place)) _longjmp(scheduler, 1);
}

static void meet(Barrier& barrier, unsigned count) {
    unsigned round = barrier.rounds;
    ++progress;
    if (++barrier.waiting == count) barrier = {0, round + 1};
    while (barrier.rounds == round) pause();
}

static void live() {
    for (;; pause()) {
        kernel(arguments);
        if (!threads[current].has_waited) fault = "a thread ended without the wait";
        threads[current].is_done = true;
        ++progress;
    }
}

static void resume(unsigned first_block) {
    threadIdx.x = current % block_size, blockIdx.x = first_block + current / block_size;
    if (_setjmp(scheduler)) return;
    if (threads[current].exists) _longjmp(threads[current].place, 1);
    threads[current].exists = true;
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {new char[STACK], 0, STACK};
    makecontext(&context, live, 0);
    setcontext(&context);
}

static void run_cluster(unsigned first_block) {
    unsigned count = block_size * cluster_size, before;
    for (unsigned i = 0; i < count; ++i) threads[i].is_done = threads[i].has_waited = false;
    for (unsigned i = 0; i < cluster_size; ++i) memset(shared[i], POISON, shared_size);
    do {
        before = progress;
        for (unsigned warp = 0; warp < count; warp += 32) {
            for (unsigned last = progress - 1; last != progress;) {
                last = progress;
                for (current = warp; current < warp + 32; ++current)
                    if (!threads[current].is_done) resume(first_block);
            }
        }
    } while (before != progress);
    for (unsigned i = 0; i < count; ++i)
        if (!threads[i].is_done) fault = "threads wait for each other forever";
}

static void check(const uint8_t* address, uint64_t size, int right) {
    uint64_t in_shared = address - shared[0], at = address - memory;
    if (in_shared < sizeof(shared) && in_shared % sizeof(shared[0]) + size > shared_size)
        fault = "an access beyond shared memory";
    if (at >= memory_size) return;
    if (uint64_t(address) % size) fault = "a misaligned access";
    if (!(rights[at] & rights[at + size - 1] & right)) fault = right == READ ? "a stray read" : "a stray write";
    if (!threads[current].has_waited && !(rights[at] & BEFORE_WAIT)) fault = "an access before the wait";
}

extern "C" {
// `allowed` has the rights to each byte of `all`. Returns what went wrong, if anything did.
const char* launch(void (*entry)(const uint64_t*), const uint64_t* words, unsigned grid, unsigned block,
                   unsigned clustered, unsigned shared_bytes, const uint8_t* all, const uint8_t* allowed, uint64_t size) {
    kernel = entry, arguments = words, block_size = block, cluster_size = clustered, shared_size = shared_bytes;
    memory = all, rights = allowed, memory_size = size, fault = nullptr;
    for (unsigned left = grid; left && !fault; left -= clustered) run_cluster(left - clustered);
    return fault;
}

uint8_t* shared_memory() { return shared[current / block_size]; }
uint8_t* first_shared_memory() { return shared[0]; }
void wait_for_earlier_kernels() { threads[current].has_waited = true; }
void sync_block() { meet(blocks[current / block_size], block_size); }
void sync_cluster() { meet(cluster, block_size * cluster_size); }
void atomic_and(uint32_t* word, uint32_t mask) { *word &= mask; }
void atomic_or(uint32_t* word, uint32_t mask) { *word |= mask; }

uint32_t swap_in_warp(uint32_t x, int distance) {
    threads[current].offered = x;
    meet(warps[current / 32], 32);
    x = threads[current ^ distance % 32].offered;
    meet(warps[current / 32], 32);
    return x;
}

void share_in_warp(const void* own, int size, uint8_t* all) {
    threads[current].shown = own;
    meet(warps[current / 32], 32);
    for (int lane = 0; lane < 32; ++lane) memcpy(all + lane * size, threads[current / 32 * 32 + lane].shown, size);
    meet(warps[current / 32], 32);
}

float from_half(uint16_t bits) { return __builtin_bit_cast(_Float16, bits); }
uint16_t to_half(float x) { return __builtin_bit_cast(uint16_t, _Float16(x)); }

#define CHECKS(size) \
    void __asan_load##size##_noabort(const uint8_t* address) { check(address, size, READ); } \
    void __asan_store##size##_noabort(const uint8_t* address) { check(address, size, WRITE); }
CHECKS(1) CHECKS(2) CHECKS(4) CHECKS(8) CHECKS(16)
void __asan_loadN_noabort(const uint8_t* address, uint64_t size) { check(address, size, READ); }
void __asan_storeN_noabort(const uint8_t* address, uint64_t size) { check(address, size, WRITE); }
}
