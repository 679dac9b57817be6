// A stand-in for the CUDA and MUSA drivers and compilers, for tests only. docs/cuda.md says what it checks.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <string>
#include <vector>

#include "abi.h"

#define ENTRY_POINT extern "C" __attribute__((visibility("default"))) int

constexpr size_t page = 4096;

enum Status {
    success = 0,
    invalid_value = 1,
    out_of_memory = 2,
    not_initialised = 3,
    invalid_device = 101,
    invalid_image = 200,
    invalid_context = 201,
    wrong_architecture = 209,
    invalid_handle = 400,
    not_found = 500,
    launch_failed = 719,
    not_while_capturing = 900,
};

struct Profile {
    const char* architecture;
    int level, warp, shared_bytes, opt_in_bytes;

    bool is_cuda() const { return architecture[0] == 's'; }
};

const Profile& profile();

// An environment variable, or `otherwise`.
inline std::string setting(const char* name, const char* otherwise = "") {
    const char* value = getenv(name);
    return value && *value ? value : otherwise;
}

// A kernel's source, and what has been built of it.
struct Kernel {
    std::string name, entry, parameters, text;
    // Whether it waits for the kernel before it, ahead of any load or store.
    bool waits_first = false;
    unsigned max_threads = 1024;
    const KernelExports* exports = nullptr;
    bool is_optimised = false;
    double seconds_run = 0;
};

// compiler.cpp. The functions that return a string return what went wrong.
Status read_image(const char* image, Kernel** kernel);
std::string build(Kernel& kernel);

// driver.cpp. Queues a library's work, in the current context.
int enqueue_call(void* stream, std::function<std::string()> work);

// fibers.cpp
std::string run_grid(const KernelExports& kernel, void** parameters, Dim grid, unsigned threads, unsigned shared_bytes);

// memory.cpp
char* allocate(size_t bytes);
bool release(char* start);
bool is_allocated(const char* start, size_t bytes);
void fill(char* start, unsigned word, size_t words);
size_t total_bytes();
size_t free_bytes();
