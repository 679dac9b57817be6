// The instructions that a warp carries out together. Each function returns what is wrong, or null.
//
// Layouts are those of NVIDIA's PTX manual, where a lane's group is lane / 4 and its place in the group lane % 4.
#pragma once

#include <cstring>

enum class Waiting { barrier, shuffle, load, mma, end };

struct Thread {
    void* stack;
    Waiting waiting;
    int line;
    union {
        struct { unsigned mask, value, distance, width, result; } shuffle;
        struct { unsigned *four, address; bool transposed; } load;
        struct { float* sums; const unsigned *a, *b; } mma;
    };
};

inline const char* exchange(Thread* lanes, unsigned count, unsigned size) {
    for (unsigned lane = 0; lane < count; lane++) {
        auto& own = lanes[lane].shuffle;
        if (own.mask != ~0u) return "a shuffle leaves lanes out of its mask";
        if (own.width > size || own.distance >= own.width) return "a shuffle reaches outside its warp";
        unsigned other = lane ^ own.distance;
        // A lane that does not exist has no defined value.
        own.result = other < count ? lanes[other].shuffle.value : ~0u;
    }
    return nullptr;
}

// ldmatrix.m8n8.x4: lanes 8i to 8i + 7 give the rows of matrix i.
inline const char* load_quarters(Thread* lanes, unsigned count, const char* shared, unsigned shared_bytes) {
    if (count != 32) return "ldmatrix needs a whole warp";
    unsigned short matrices[4][8][8];
    for (unsigned lane = 0; lane < 32; lane++) {
        unsigned address = lanes[lane].load.address;
        if (address % 16) return "ldmatrix has a misaligned row";
        if (address + 16ull > shared_bytes) return "ldmatrix has a row outside shared memory";
        memcpy(matrices[lane / 8][lane % 8], shared + address, 16);
    }
    for (unsigned lane = 0; lane < 32; lane++) {
        unsigned group = lane / 4, first = lane % 4 * 2;
        for (unsigned i = 0; i < 4; i++) {
            auto& m = matrices[i];
            lanes[lane].load.four[i] = lanes[lane].load.transposed ? m[first][group] | (unsigned)m[first + 1][group] << 16
                                                                   : m[group][first] | (unsigned)m[group][first + 1] << 16;
        }
    }
    return nullptr;
}

// mma.m16n8k16, from f16 to f32.
inline const char* multiply_fragments(Thread* lanes, unsigned count) {
    if (count != 32) return "mma needs a whole warp";
    float a[16][16], b[16][8], c[16][8];
    auto half = [](const unsigned* registers, unsigned i) {
        return (float)__builtin_bit_cast(_Float16, (unsigned short)(registers[i / 2] >> i % 2 * 16));
    };
    auto sum = [&](unsigned lane, unsigned i) -> float& { return c[lane / 4 + (i < 2 ? 0 : 8)][lane % 4 * 2 + (i & 1)]; };
    for (unsigned lane = 0; lane < 32; lane++) {
        unsigned group = lane / 4, first = lane % 4 * 2;
        auto& own = lanes[lane].mma;
#pragma GCC unroll 8
        for (unsigned i = 0; i < 8; i++) {
            a[group + (i % 4 < 2 ? 0 : 8)][first + (i & 1) + (i < 4 ? 0 : 8)] = half(own.a, i);
        }
#pragma GCC unroll 4
        for (unsigned i = 0; i < 4; i++) {
            b[first + (i & 1) + (i < 2 ? 0 : 8)][group] = half(own.b, i);
            sum(lane, i) = own.sums[i];
        }
    }
    for (unsigned k = 0; k < 16; k++) {
        for (unsigned row = 0; row < 16; row++) {
            for (unsigned column = 0; column < 8; column++) c[row][column] += a[row][k] * b[k][column];
        }
    }
    for (unsigned lane = 0; lane < 32; lane++) {
        for (unsigned i = 0; i < 4; i++) lanes[lane].mma.sums[i] = sum(lane, i);
    }
    return nullptr;
}
