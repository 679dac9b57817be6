// Runs a grid one block at a time, with a fiber for each thread.
//
// A warp runs as far ahead of the others as barriers allow, and so does a thread within its warp. The order of
// blocks, warps and threads keeps changing, so a result that depends on it comes out wrong.
#include <signal.h>
#include <sys/mman.h>

#include "stand_in.h"
#include "warp.h"

// Saves the callee-saved registers and the stack pointer, and takes up those saved at `to`.
extern "C" void switch_stacks(void** from, void* to);
asm(R"(
    .text
    .globl switch_stacks
    .hidden switch_stacks
switch_stacks:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret
)");

namespace {

constexpr size_t stack_bytes = 512 << 10, max_threads = 1024, max_shared = 256 << 10;
constexpr int signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE};

struct Copy {
    char* to;
    char bytes[16];
    unsigned group;
};

// A thread's asynchronous copies, and how many groups of them it has committed.
struct Copies {
    std::vector<Copy> pending;
    unsigned groups;
};

Thread threads[max_threads];
Copies copies[max_threads];
Thread* current;
void* scheduler;
char *stacks, *shared_end;
const KernelExports* kernel;
void** parameters;
const char* trap;
__attribute__((tls_model("initial-exec"))) thread_local bool in_kernel;
struct sigaction earlier[NSIG];
unsigned long long seed;

unsigned random_number() {
    seed = seed * 6364136223846793005ull + 1442695040888963407ull;
    return seed >> 33;
}

void wait_at(Waiting what, int line) {
    current->waiting = what;
    current->line = line;
    switch_stacks(&current->stack, scheduler);
}

void barrier(int line) { wait_at(Waiting::barrier, line); }

unsigned shuffle(unsigned mask, unsigned value, int distance, int width, int line) {
    current->shuffle = {mask, value, (unsigned)distance, (unsigned)width, 0};
    wait_at(Waiting::shuffle, line);
    return current->shuffle.result;
}

void load_matrices(unsigned* four, unsigned address, bool transposed, int line) {
    current->load = {four, address, transposed};
    wait_at(Waiting::load, line);
}

void multiply(Shape shape, void* sums, const unsigned* a, const unsigned* b, int line) {
    current->mma = {shape, sums, a, b};
    wait_at(Waiting::mma, line);
}

// A copy may land at any time until it is waited for. So its target is spoilt at once, and filled only by the wait.
void copy_async(unsigned address, const void* from, unsigned bytes) {
    char* to = kernel->state->shared + address;
    Copy copy = {to, {}, copies[current - threads].groups};
    if (address % 16 || (size_t)from % 16 || bytes > 16 || to + 16 > shared_end) {
        trap = "cp.async is misaligned, or outside shared memory";
        wait_at(Waiting::end, 0);
    }
    // Even a copy of no bytes needs a valid address.
    (void)*(const volatile char*)from;
    memcpy(copy.bytes, from, bytes);
    memset(to, 0xff, 16);
    copies[current - threads].pending.push_back(copy);
}

void commit_copies() { copies[current - threads].groups++; }

void wait_for_copies(unsigned pending_groups) {
    auto& [pending, groups] = copies[current - threads];
    auto copy = pending.begin();
    for (; copy != pending.end() && copy->group + pending_groups < groups; ++copy) memcpy(copy->to, copy->bytes, 16);
    pending.erase(pending.begin(), copy);
}

void begin() {
    kernel->run(parameters);
    wait_at(Waiting::end, 0);
}

void on_signal(int signal, siginfo_t* info, void* context) {
    if (in_kernel) {
        trap = signal == SIGILL   ? "an index is outside its array, or an access is misaligned"
               : signal == SIGFPE ? "an integer division is undefined"
                                  : "an access is outside its buffer";
        wait_at(Waiting::end, 0);
    }
    if (earlier[signal].sa_flags & SA_SIGINFO) return earlier[signal].sa_sigaction(signal, info, context);
    // The instruction faults again, and meets what was there before.
    sigaction(signal, &earlier[signal], nullptr);
}

void prepare() {
    auto map = [](size_t bytes) {
        return (char*)mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    };
    stacks = map(max_threads * stack_bytes);
    for (size_t i = 0; i < max_threads; i++) {
        mprotect(stacks + i * stack_bytes + page, stack_bytes - page, PROT_READ | PROT_WRITE);
    }
    shared_end = map(max_shared + (16ull << 30)) + max_shared;
    mprotect(shared_end - max_shared, max_shared, PROT_READ | PROT_WRITE);
    struct sigaction action = {};
    action.sa_sigaction = on_signal;
    // The handler leaves without returning, so the signal must not stay blocked.
    action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
    for (int signal : signals) sigaction(signal, &action, &earlier[signal]);
    seed = strtoull(setting("STAND_IN_SEED", "1").c_str(), nullptr, 10);
}

std::string describe(const Thread& thread) {
    const char* places[] = {"a barrier", "a shuffle", "ldmatrix", "mma"};
    std::string who = "thread " + std::to_string(&thread - threads);
    if (thread.waiting == Waiting::end) return who + " has returned";
    return who + " waits at " + places[(int)thread.waiting] + " on line " + std::to_string(thread.line);
}

// The threads must all have stopped at the same place.
std::string disagreement(const Thread* first, unsigned count) {
    for (const Thread* other = first + 1; other < first + count; other++) {
        if (other->waiting != first->waiting || other->line != first->line) {
            return describe(*first) + ", but " + describe(*other);
        }
    }
    return {};
}

// Until it reaches a barrier or its end.
std::string run_warp(unsigned first, unsigned count, unsigned shared_bytes) {
    unsigned size = profile().warp;
    Thread* lanes = threads + first;
    for (;;) {
        unsigned order = random_number() % size;
        for (unsigned i = 0; i < size; i++) {
            if ((i ^ order) >= count) continue;
            current = lanes + (i ^ order);
            kernel->state->thread.x = current - threads;
            switch_stacks(&scheduler, current->stack);
            if (trap) return trap + (" in thread " + std::to_string(current - threads));
        }
        if (std::string problem = disagreement(lanes, count); !problem.empty()) return problem;
        const char* problem;
        switch (lanes->waiting) {
            case Waiting::shuffle: problem = exchange(lanes, count, size); break;
            case Waiting::load: problem = load_quarters(lanes, count, kernel->state->shared, shared_bytes); break;
            case Waiting::mma: problem = multiply_fragments(lanes, count); break;
            default: return {};
        }
        if (problem) return problem + (" on line " + std::to_string(lanes->line));
    }
}

std::string run_block(unsigned count, unsigned shared_bytes) {
    // As floats of either width, these are NaN.
    memset(kernel->state->shared, 0xff, shared_bytes);
    for (unsigned i = 0; i < count; i++) {
        // Stacks start at different offsets, so that they do not compete for the same cache lines.
        void** top = (void**)(stacks + (i + 1) * stack_bytes - i % 64 * 1088);
        top[-2] = (void*)begin;
        threads[i].stack = top - 8;
        copies[i].pending.clear();
    }
    unsigned size = profile().warp, warps = (count + size - 1) / size;
    do {
        unsigned start = random_number(), step = random_number() % 2 ? 1 : warps - 1;
        for (unsigned i = 0; i < warps; i++) {
            unsigned first = (start + i * step) % warps * size;
            std::string problem = run_warp(first, count - first < size ? count - first : size, shared_bytes);
            if (!problem.empty()) return problem;
        }
        if (std::string problem = disagreement(threads, count); !problem.empty()) return problem;
    } while (threads->waiting == Waiting::barrier);
    return {};
}

}  // namespace

std::string run_grid(const KernelExports& exports, void** values, Dim grid, unsigned count, unsigned shared_bytes) {
    if (!stacks) prepare();
    kernel = &exports, parameters = values, trap = nullptr;
    StandIn& state = *exports.state;
    state = {{}, {}, grid, shared_end - (shared_bytes + 15) / 16 * 16, barrier, shuffle, load_matrices, multiply,
             copy_async, commit_copies, wait_for_copies};
    unsigned long long blocks = 1ull * grid.x * grid.y * grid.z, start = random_number() % blocks;
    bool backwards = random_number() % 2;
    std::string problem;
    in_kernel = true;
    for (unsigned long long i = 0; i < blocks && problem.empty(); i++) {
        unsigned long long index = (start + (backwards ? blocks - i : i)) % blocks;
        state.block = {unsigned(index % grid.x), unsigned(index / grid.x % grid.y), unsigned(index / grid.x / grid.y)};
        problem = run_block(count, shared_bytes);
    }
    in_kernel = false;
    if (problem.empty()) return {};
    auto [x, y, z] = state.block;
    return "in block " + std::to_string(x) + "," + std::to_string(y) + "," + std::to_string(z) + ", " + problem;
}
