// The instructions that a warp carries out together. Each function returns what is wrong, or null.
//
// Layouts are those of NVIDIA's PTX manual, where a lane's group is lane / 4 and its place in the group lane % 4.
#pragma once

#include <cstring>

#include "stand_in.h"

enum class Waiting { barrier, shuffle, load, mma, end };

struct Thread {
    void* stack;
    Waiting waiting;
    int line;
    union {
        struct { unsigned mask, value, distance, width, result; } shuffle;
        struct { unsigned *four, address; bool transposed; } load;
        struct { Shape shape; void* sums; const unsigned *a, *b; } mma;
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

// mma.sync. A register has 4 bytes of one line, a row of A or a column of B, and a group's four lanes have 16. A's
// registers go down its rows, 8 at a time, before they go along k.
template <class Element, class Sum, unsigned m, unsigned k> inline void multiply_as(Thread* lanes) {
    constexpr unsigned per_register = 4 / sizeof(Element), down = m / 8, along = k / (4 * per_register);
    Sum a[m][k], b[k][8], c[m][8];
    for (unsigned lane = 0; lane < 32; lane++) {
        unsigned group = lane / 4, place = lane % 4;
        auto& own = lanes[lane].mma;
        Element left[down * along][per_register], right[along][per_register];
        memcpy(left, own.a, sizeof left);
        memcpy(right, own.b, sizeof right);
        for (unsigned j = 0; j < along; j++) {
            for (unsigned e = 0; e < per_register; e++) {
                unsigned at = (4 * j + place) * per_register + e;
                for (unsigned i = 0; i < down; i++) a[8 * i + group][at] = left[down * j + i][e];
                b[at][group] = right[j][e];
            }
        }
        for (unsigned i = 0; i < down; i++) memcpy(&c[8 * i + group][2 * place], (Sum*)own.sums + 2 * i, 2 * sizeof(Sum));
    }
    for (unsigned row = 0; row < m; row++) {
        for (unsigned at = 0; at < k; at++) {
            for (unsigned column = 0; column < 8; column++) c[row][column] += a[row][at] * b[at][column];
        }
    }
    for (unsigned lane = 0; lane < 32; lane++) {
        Sum* sums = (Sum*)lanes[lane].mma.sums;
        for (unsigned i = 0; i < down; i++) memcpy(sums + 2 * i, &c[8 * i + lane / 4][lane % 4 * 2], 2 * sizeof(Sum));
    }
}

inline const char* multiply_fragments(Thread* lanes, unsigned count) {
    if (count != 32) return "mma needs a whole warp";
    auto [m, k, is_integer] = lanes->mma.shape;
    if (!is_integer) (k == 16 ? multiply_as<_Float16, float, 16, 16> : multiply_as<_Float16, float, 16, 8>)(lanes);
    else if (m == 8) multiply_as<signed char, int, 8, 16>(lanes);
    else (k == 32 ? multiply_as<signed char, int, 16, 32> : multiply_as<signed char, int, 16, 16>)(lanes);
    return nullptr;
}
