// What a kernel built for the host shares with the library that runs it. `line` tells call sites apart.
struct Dim {
    unsigned x, y, z;
};

// The operands of mma.sync: f16 with f32 sums, or s8 with s32 sums.
struct Shape {
    unsigned m, k;
    bool is_integer;
};

struct StandIn {
    Dim thread, block, grid;
    char* shared;
    void (*barrier)(int line);
    unsigned (*shuffle)(unsigned mask, unsigned value, int distance, int width, int line);
    void (*load_matrices)(unsigned* four, unsigned address, bool transposed, int line);
    void (*multiply)(Shape shape, void* sums, const unsigned* a, const unsigned* b, int line);
    void (*copy_async)(unsigned address, const void* from, unsigned bytes);
    void (*commit_copies)();
    void (*wait_for_copies)(unsigned pending);
};

struct Parameter {
    unsigned bytes;
    // That of what it points to, or 0 if it is no pointer.
    unsigned alignment;
};

struct KernelExports {
    StandIn* state;
    void (*run)(void** parameters);
    const Parameter* parameters;
    unsigned parameter_count;
};
