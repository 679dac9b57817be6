// The driver's entry points, each under both prefixes. Work is put off until its stream is waited for, so that a
// missing wait shows. A fault lasts until its context is released, or with STAND_IN_FAULTS_LAST until the
// process ends.
#include <chrono>
#include <functional>
#include <mutex>
#include <set>
#include <sstream>

#include "stand_in.h"

using std::string;

namespace {

using Work = std::vector<std::function<string()>>;

struct Stream {
    Work work;
    Work* capture = nullptr;
    // The buffers that may be written by kernels which an overlapping launch could find still running.
    std::set<char*> written;
};

// A module has one function, and they share a handle.
struct Function {
    Kernel* kernel;
    int shared_limit;
    bool is_loaded = true;
};

std::mutex lock;
bool is_started;
int retains;
// A context is only its fault.
string primary, lasting_fault, last_fault;
thread_local string* context;

string& fault() { return setting("STAND_IN_FAULTS_LAST").empty() ? *context : lasting_fault; }

Status status_of_work() { return fault().empty() ? success : (last_fault = fault(), launch_failed); }

Status enqueue(Stream* stream, std::function<string()> work) {
    if (!stream) return invalid_handle;
    (stream->capture ? *stream->capture : stream->work).push_back(std::move(work));
    return success;
}

Status enqueue_copy(Stream* stream, char* to, bool to_device, const char* from, bool from_device, size_t bytes) {
    auto is_valid = [=] { return (!to_device || is_allocated(to, bytes)) && (!from_device || is_allocated(from, bytes)); };
    if (!is_valid() || (to < from + bytes && from < to + bytes)) return invalid_value;
    return enqueue(stream, [=] { return is_valid() ? (memcpy(to, from, bytes), "") : "a copy's memory has been freed"; });
}

struct alignas(16) Value {
    char bytes[16];
};

string run(Function& function, std::vector<std::vector<Value>>& values, Dim grid, unsigned threads, unsigned shared) {
    Kernel& kernel = *function.kernel;
    if (!function.is_loaded) return "its module has been unloaded";
    if (string problem = build(kernel); !problem.empty()) return problem;
    std::vector<void*> parameters;
    for (auto& value : values) {
        unsigned alignment = kernel.exports->parameters[parameters.size()].alignment;
        char* pointer = *(char**)value.data();
        if (alignment && (!is_allocated(pointer, 1) || (size_t)pointer % alignment)) {
            return "parameter " + std::to_string(parameters.size()) + " is misaligned, or in no buffer";
        }
        parameters.push_back(value.data());
    }
    auto start = std::chrono::steady_clock::now();
    string problem = run_grid(*kernel.exports, parameters.data(), grid, threads, shared);
    kernel.seconds_run += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    return problem;
}

int driver_version() { return atoi(setting("STAND_IN_DRIVER", profile().is_cuda() ? "12030" : "50100").c_str()); }

// Notes what a launch may write, and says why it must not overlap the launches before it, if there is a reason.
string note_launch(const Kernel& kernel, Stream& stream, void** values) {
    string hazard = kernel.waits_first ? "" : "it does not wait for the kernel before it";
    std::istringstream parameters(kernel.parameters);
    for (string parameter; getline(parameters >> std::ws, parameter, ','); values++) {
        if (parameter.find('*') == string::npos) continue;
        char* buffer = *(char**)*values;
        if (parameter.rfind("const ", 0) != 0) stream.written.insert(buffer);
        if (parameter.find("__restrict__") != string::npos && stream.written.count(buffer)) {
            hazard = "an earlier kernel writes its " + parameter;
        }
    }
    return hazard;
}

struct LaunchAttribute {
    unsigned id;
    alignas(8) int value[16];
};

struct LaunchConfig {
    Dim grid, block;
    unsigned shared;
    Stream* stream;
    LaunchAttribute* attributes;
    unsigned attribute_count;
};

}  // namespace

const Profile& profile() {
    static const Profile profiles[] = {
        {"sm_90", 90, 32, 48 << 10, 227 << 10}, {"sm_75", 75, 32, 48 << 10, 64 << 10},
        {"sm_120", 120, 32, 48 << 10, 99 << 10}, {"mp_31", 31, 32, 48 << 10, 192 << 10},
        {"mp_22", 22, 128, 72 << 10, 0},
    };
    static const Profile* chosen = [] {
        for (const Profile& profile : profiles) {
            if (setting("STAND_IN_PROFILE") == profile.architecture) return &profile;
        }
        fprintf(stderr, "stand-in: STAND_IN_PROFILE names no profile\n");
        exit(2);
    }();
    return *chosen;
}

#define CALL(name, ...)                                                            \
    ENTRY_POINT mu##name(__VA_ARGS__) __attribute__((alias("cu" #name)));          \
    ENTRY_POINT cu##name(__VA_ARGS__)
#define STARTED                      \
    std::lock_guard<std::mutex> guard(lock); \
    if (!is_started) return not_initialised
#define IN_CONTEXT \
    STARTED;       \
    if (!context || (context == &primary && !retains)) return invalid_context
#define WORKING \
    IN_CONTEXT; \
    if (Status status = status_of_work()) return status

int enqueue_call(void* stream, std::function<string()> work) {
    WORKING;
    return enqueue((Stream*)stream, std::move(work));
}

CALL(Init, unsigned flags) {
    std::lock_guard<std::mutex> guard(lock);
    if (int status = atoi(setting("STAND_IN_INIT_STATUS").c_str())) return status;
    return is_started = true, flags ? invalid_value : success;
}

CALL(DriverGetVersion, int* version) { return *version = driver_version(), success; }

CALL(GetErrorString, int status, const char** text) {
    std::lock_guard<std::mutex> guard(lock);
    thread_local string copy;
    copy = status == launch_failed ? last_fault : status == out_of_memory ? "out of memory" : "the stand-in refuses the call";
    return *text = copy.c_str(), success;
}

CALL(DeviceGetCount, int* count) { STARTED; return *count = 1, success; }
CALL(DeviceGet, int* device, int ordinal) { STARTED; return *device = ordinal, ordinal ? invalid_device : success; }

// A planted fault makes it another device, so that what a self-check finds is not held against the sound one.
CALL(DeviceGetName, char* name, int size, int) {
    STARTED;
    string planted = setting("STAND_IN_PLANT");
    return snprintf(name, size, planted.empty() ? "Stand-in" : "Stand-in %zx", std::hash<string>()(planted)), success;
}

CALL(DeviceGetAttribute, int* value, int attribute, int) {
    STARTED;
    switch (attribute) {
        case 1: return *value = 1024, success;
        case 8: return *value = profile().shared_bytes, success;
        case 10: return *value = profile().warp, success;
        case 16: return *value = 4, success;
        case 17: return *value = 0, success;
        case 18: return *value = !setting("STAND_IN_INTEGRATED").empty(), success;
        case 75: return *value = profile().level / 10, success;
        case 76: return *value = profile().level % 10, success;
        case 97: return *value = profile().opt_in_bytes, success;
        default: return invalid_value;
    }
}

CALL(DevicePrimaryCtxRetain, string** retained, int) { STARTED; return retains++, *retained = &primary, success; }
CALL(CtxCreate_v2, string** made, unsigned, int) { STARTED; return *made = context = new string, success; }
CALL(CtxDestroy_v2, string* own) { STARTED; return own == &primary ? invalid_context : success; }
CALL(CtxSetCurrent, string* current) { STARTED; return context = current, success; }

CALL(DevicePrimaryCtxRelease_v2, int) {
    STARTED;
    if (retains == 0) return invalid_context;
    if (--retains == 0) primary.clear();
    return success;
}

CALL(MemGetInfo_v2, size_t* free, size_t* total) { WORKING; return *free = free_bytes(), *total = total_bytes(), success; }
CALL(MemFree_v2, char* start) { IN_CONTEXT; return release(start) ? success : invalid_value; }
CALL(MemHostAlloc, void** start, size_t bytes, unsigned) { WORKING; return (*start = malloc(bytes)) ? success : out_of_memory; }
CALL(MemFreeHost, void* start) { IN_CONTEXT; return free(start), success; }

CALL(MemAlloc_v2, char** start, size_t bytes) {
    WORKING;
    return bytes == 0 ? invalid_value : (*start = allocate(bytes)) ? success : out_of_memory;
}

CALL(MemsetD32Async, char* start, unsigned word, size_t words, Stream* stream) {
    WORKING;
    if ((size_t)start % 4 || !is_allocated(start, 4 * words)) return invalid_value;
    return enqueue(stream, [=] { return is_allocated(start, 4 * words) ? (fill(start, word, words), "") : "freed memory is set"; });
}

CALL(MemcpyHtoDAsync_v2, char* to, const char* from, size_t bytes, Stream* stream) {
    WORKING;
    return enqueue_copy(stream, to, true, from, false, bytes);
}

CALL(MemcpyDtoHAsync_v2, char* to, const char* from, size_t bytes, Stream* stream) {
    WORKING;
    return enqueue_copy(stream, to, false, from, true, bytes);
}

CALL(MemcpyDtoDAsync_v2, char* to, const char* from, size_t bytes, Stream* stream) {
    WORKING;
    return enqueue_copy(stream, to, true, from, true, bytes);
}

CALL(StreamCreate, Stream** stream, unsigned) { WORKING; return *stream = new Stream, success; }
CALL(StreamDestroy_v2, Stream* stream) { IN_CONTEXT; return delete stream, success; }

CALL(StreamSynchronize, Stream* stream) {
    IN_CONTEXT;
    if (stream->capture) return not_while_capturing;
    for (auto& work : stream->work) {
        if (fault().empty()) fault() = work();
    }
    stream->work.clear();
    return status_of_work();
}

CALL(ModuleLoadData, Function** module, const char* image) {
    WORKING;
    Kernel* kernel;
    if (Status status = read_image(image, &kernel)) return status;
    if (!setting("STAND_IN_TRACE").empty()) fprintf(stderr, "stand-in: load %s\n", kernel->name.c_str());
    return *module = new Function{kernel, profile().shared_bytes}, success;
}

CALL(ModuleLoadFatBinary, Function** module, const char* image) { return cuModuleLoadData(module, image); }

CALL(ModuleUnload, Function* module) { IN_CONTEXT; return module->is_loaded = false, success; }

CALL(ModuleGetFunction, Function** function, Function* module, const char* name) {
    WORKING;
    return *function = module, module->kernel->entry == name ? success : not_found;
}

CALL(FuncSetAttribute, Function* function, int attribute, int value) {
    WORKING;
    if (attribute != 8 || value > std::max(profile().shared_bytes, profile().opt_in_bytes)) return invalid_value;
    return function->shared_limit = value, success;
}

static int launch(Function* function, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned rows,
                  unsigned layers, unsigned shared, Stream* stream, void** parameters, void** extra, bool overlaps) {
    WORKING;
    if (!stream) return invalid_handle;
    Kernel& kernel = *function->kernel;
    bool grid_fits = x - 1 < 0x7fffffff && y - 1 < 65535 && z - 1 < 65535;
    bool block_fits = threads - 1 < kernel.max_threads && rows == 1 && layers == 1;
    if (!grid_fits || !block_fits || shared > (unsigned)function->shared_limit || extra) return invalid_value;
    string rejected = setting("STAND_IN_REJECT_LAUNCH");
    if (!rejected.empty() && kernel.name.rfind(rejected, 0) == 0) return invalid_value;
    if (string problem = build(kernel); !problem.empty()) return fault() = kernel.name + ": " + problem, status_of_work();

    std::vector<std::vector<Value>> values;
    size_t total = 0;
    for (unsigned i = 0; i < kernel.exports->parameter_count; i++) {
        unsigned bytes = kernel.exports->parameters[i].bytes;
        memcpy(values.emplace_back((bytes + 15) / 16).data(), parameters[i], bytes);
        total += bytes;
    }
    if (total > 4096) return invalid_value;
    if (!overlaps) stream->written.clear();
    if (string hazard = note_launch(kernel, *stream, parameters); overlaps && !hazard.empty()) {
        return fault() = kernel.name + ": its launch overlaps, but " + hazard, status_of_work();
    }
    return enqueue(stream, [=]() mutable {
        string problem = run(*function, values, {x, y, z}, threads, shared);
        return problem.empty() ? problem : function->kernel->name + ": " + problem;
    });
}

CALL(LaunchKernel, Function* function, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned rows,
     unsigned layers, unsigned shared, Stream* stream, void** parameters, void** extra) {
    return launch(function, x, y, z, threads, rows, layers, shared, stream, parameters, extra, false);
}

// It knows one attribute, that of programmatic dependent launch.
ENTRY_POINT cuLaunchKernelEx(const LaunchConfig* config, Function* function, void** parameters, void** extra) {
    auto [grid, block, shared, stream, attributes, count] = *config;
    if (!stream || count != 1 || attributes->id != 6 || attributes->value[0] != 1 || profile().level < 90) return invalid_value;
    if (stream->capture && (driver_version() < 12030 || setting("STAND_IN_PLANT") == "overlap")) return not_while_capturing;
    if (!setting("STAND_IN_TRACE").empty()) fprintf(stderr, "stand-in: overlap %s\n", function->kernel->name.c_str());
    return launch(function, grid.x, grid.y, grid.z, block.x, block.y, block.z, shared, stream, parameters, extra, true);
}

CALL(StreamBeginCapture_v2, Stream* stream, int) {
    WORKING;
    return stream->capture ? not_while_capturing : (stream->capture = new Work, success);
}

CALL(StreamEndCapture, Stream* stream, Work** graph) {
    IN_CONTEXT;
    return *graph = stream->capture, stream->capture = nullptr, *graph ? success : invalid_value;
}

CALL(GraphDestroy, Work* graph) { IN_CONTEXT; return delete graph, success; }
CALL(GraphExecDestroy, Work* graph) { IN_CONTEXT; return delete graph, success; }

CALL(GraphInstantiateWithFlags, Work** ready, Work* graph, unsigned long long) {
    WORKING;
    if (!setting("STAND_IN_TRACE").empty()) fprintf(stderr, "stand-in: capture %zu launches\n", graph->size());
    if (setting("STAND_IN_PLANT") == "capture" && graph->size() > 2) return out_of_memory;
    *ready = new Work(*graph);
    if (setting("STAND_IN_PLANT") == "graphs") (*ready)->pop_back();
    return success;
}

CALL(GraphLaunch, Work* graph, Stream* stream) {
    WORKING;
    if (!setting("STAND_IN_TRACE").empty()) fprintf(stderr, "stand-in: replay %zu launches\n", graph->size());
    for (auto& work : *graph) enqueue(stream, work);
    return success;
}
