// Writes attention's results for each sequence that has queries but no keys. One kernel serves every shape and type.
// _compile/empty_sequences.py packs the table, whose strides and widths are in bytes.

struct Integers {
    i64 stride, width;
    METHOD i64 at(const u8* memory, i64 index) const {
        return width == 8 ? *(const i64*)(memory + index * stride) : *(const int*)(memory + index * stride);
    }
};

struct Lengths {
    Integers entries;
    i64 are_cumulative;
    METHOD i64 at(const u8* memory, i64 sequence) const {
        return are_cumulative ? entries.at(memory, sequence + 1) - entries.at(memory, sequence) : entries.at(memory, sequence);
    }
};

// Sequences lie `stride[0]` apart or, if there are `offsets`, at so many times their offset.
struct Result {
    i64 heads, size, width, bits, stride[4];
    Integers offsets;
    METHOD void fill(u8* memory, const u8* starts, i64 sequence, i64 rows, i64 first, i64 step) const {
        memory += (offsets.width ? offsets.at(starts, sequence) : sequence) * stride[0];
        for (i64 index = first; index < rows * heads * size; index += step) {
            const i64 head = index / size % heads, row = index / size / heads;
            u8* const element = memory + head * stride[1] + row * stride[2] + index % size * stride[3];
            for (int byte = 0; byte < width; ++byte) element[byte] = bits >> 8 * byte;
        }
    }
};

struct Table {
    i64 most_queries, blocks, threads;  // the blocks are those of one sequence
    Lengths queries, keys;
    Result o, stats;
};

KERNEL(1024) empty_sequences(const Table* table, const u8* queries, const u8* keys, u8* o, const u8* o_offsets,
                             u8* stats, const u8* stats_offsets, u8* scratch) {
    const Lengths of_keys = table->keys;
    const i64 blocks = table->blocks, sequence = blockIdx.x / blocks;
    wait_for_earlier_kernels();
    if (of_keys.at(keys, sequence) > 0) return;
    const i64 given = table->queries.at(queries, sequence), most = table->most_queries, rows = given < most ? given : most;
    const i64 first = blockIdx.x % blocks * table->threads + threadIdx.x, step = blocks * table->threads;
    table->o.fill(o, o_offsets, sequence, rows, first, step);
    table->stats.fill(stats, stats_offsets, sequence, rows, first, step);
}
