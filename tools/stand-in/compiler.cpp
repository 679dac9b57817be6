// NVRTC and MTRTC. An image is only a line that names the architecture, and then the source. g++ builds it when
// it is first launched, since most of a plan's kernels never are, and again with optimisation if it proves hot.
#include <dlfcn.h>
#include <unistd.h>

#include <map>

#include "stand_in.h"

using std::string;

namespace {

constexpr double hot_seconds = 0.4;
constexpr size_t none = string::npos;
const string magic = "stand-in ";

struct Program {
    string source, image, log;
};

bool contains(const string& text, const char* part) { return text.find(part) != none; }

// What lies between the first `before` and the next `after`.
string between(const string& text, const string& before, const char* after) {
    size_t start = text.find(before);
    if (start == none) return {};
    start += before.size();
    return text.substr(start, text.find(after, start) - start);
}

void replace_all(string& text, const string& from, const string& to) {
    for (size_t at = text.find(from); at != none; at = text.find(from, at + to.size())) text.replace(at, from.size(), to);
}

string read_file(const string& path) {
    string text;
    if (FILE* file = fopen(path.c_str(), "r")) {
        char part[4096];
        while (size_t count = fread(part, 1, sizeof part, file)) text.append(part, count);
        fclose(file);
    }
    return text;
}

// What the real compiler for the architecture would not take.
string objection(const string& source, const string& architecture) {
    bool is_musa = architecture.rfind("mp_", 0) == 0;
    int level = atoi(architecture.c_str() + architecture.find('_') + 1);
    if (contains(source, "#include")) return "there are no headers";
    if (is_musa && (contains(source, "asm(") || contains(source, "asm volatile("))) return "there is no PTX on MUSA";
    if (!is_musa && contains(source, "__fp16")) return "there is no __fp16 on CUDA";
    const std::pair<const char*, int> first_levels[] = {
        {"ldmatrix.", 75}, {".m8n8k16.", 75}, {".m16n8k8.", 75}, {".m16n8k16.", 80}, {".m16n8k32.", 80}, {"cp.async.", 80},
        {"griddepcontrol.", 90},
    };
    for (auto [instruction, first] : first_levels) {
        if (level < first && contains(source, instruction)) return instruction + (" needs sm_" + std::to_string(first));
    }
    return {};
}

// Turns each `asm` statement into the call that kernel.h defines for its instruction. Lines keep their numbers.
void replace_asm(string& text) {
    replace_all(text, "asm volatile(", "asm(");
    for (size_t start; (start = text.find("asm(")) != none;) {
        string instruction, lines;
        std::vector<string> operands;
        bool in_template = true, in_string = false;
        size_t at = start + 4;
        for (int depth = 1; at < text.size(); at++) {
            char c = text[at];
            if (c == '\n') lines += c;
            if (c == '"') in_string = !in_string;
            else if (in_string) instruction.append(in_template, c);
            else if (c == ':' && depth == 1) in_template = false;
            else if (c == '(' && depth++ == 1) operands.emplace_back();
            else if (c == ')' && --depth == 0) break;
            else if (depth > 1) operands.back() += c;
        }
        string call = instruction.substr(0, instruction.find_first_of(" ;")) + "(__LINE__";
        replace_all(call, ".", "_");
        for (size_t i = instruction.find('%'); i != none; i = instruction.find('%', i + 1)) {
            size_t operand = atoi(&instruction[i + 1]);
            call += ", " + (operand < operands.size() ? operands[operand] : "missing_operand");
        }
        text.replace(start, at + 1 - start, call + ")" + lines);
    }
}

// STAND_IN_PLANT=NAME|OLD|NEW puts NEW for OLD in the kernels whose name starts with NAME.
void plant(const string& name, string& source) {
    string planted = setting("STAND_IN_PLANT");
    size_t first = planted.find('|'), second = planted.find('|', first + 1);
    if (second == none || second == first + 1 || name.rfind(planted.substr(0, first), 0) != 0) return;
    replace_all(source, planted.substr(first + 1, second - first - 1), planted.substr(second + 1));
}

string for_host(string source, const string& entry) {
    static const string header = read_file(setting("STAND_IN_HOME") + "/kernel.h");
    string macros = profile().is_cuda() ? "#define __CUDACC__\n" : "#define __MUSACC__\n#define __fp16 _Float16\n";
    // Left out where it can make no difference, so that profiles share what they build.
    if (contains(source, "_ARCH__")) {
        macros += profile().is_cuda() ? "#define __CUDA_ARCH__ " : "#define __MUSA_ARCH__ ";
        macros += std::to_string(10 * profile().level) + "\n";
    }
    replace_asm(source);
    if (string shared = between(source, "extern __shared__ ", "[];"); !shared.empty()) {
        size_t space = shared.rfind(' ');
        string pointer = "((" + shared.substr(0, space) + "*)stand_in.shared)";
        replace_all(source, "extern __shared__ " + shared + "[];", "#define" + shared.substr(space) + " " + pointer);
    }
    return header + macros + "#line 1\n" + source + "\nEXPORT(" + entry + ")\n";
}

int compile(Program* program, int count, const char* const* options, bool is_musa) {
    string architecture;
    for (int i = 0; i < count; i++) {
        string option = options[i];
        if (option.rfind("--gpu-architecture=", 0) == 0) {
            architecture = option.substr(option.find('=') + 1);
        } else if (is_musa || (option != "--ptxas-options=-v" && option != "--std=c++17")) {
            program->log = "unknown option " + option;
            return 5;
        }
    }
    if (architecture.empty() || is_musa != (architecture[0] == 'm')) program->log = "no such architecture";
    else program->log = objection(program->source, architecture);
    string rejected = setting("STAND_IN_REJECT");
    if (!rejected.empty() && contains(program->source, rejected.c_str())) program->log = "it does not know " + rejected;
    if (!setting("STAND_IN_TRACE").empty()) {
        fprintf(stderr, "stand-in: compile %s\n", between(program->source, "// ", "\n").c_str());
    }
    program->image = magic + architecture + "\n" + program->source;
    return program->log.empty() ? 0 : 6;
}

}  // namespace

Status read_image(const char* bytes, Kernel** loaded) {
    static std::map<string, Kernel> kernels;
    string image = bytes;
    if (image.rfind(magic, 0) != 0) return invalid_image;
    string architecture = between(image, magic, "\n"), source = image.substr(image.find('\n') + 1);
    bool is_older_ptx = profile().is_cuda() && architecture.rfind("compute_", 0) == 0 &&
                        atoi(&architecture[8]) <= profile().level;
    if (architecture != profile().architecture && !is_older_ptx) return wrong_architecture;
    if (!objection(source, architecture).empty()) return invalid_image;

    Kernel& kernel = kernels[source];
    *loaded = &kernel;
    if (!kernel.text.empty()) return success;
    kernel.name = between(source, "// ", "\n");
    plant(kernel.name, source);
    string signature = between(source, "__global__ void ", "\n");
    if (string bound = between(signature, "__launch_bounds__(", ")"); !bound.empty()) {
        kernel.max_threads = atoi(bound.c_str());
        signature.erase(0, signature.find(") ") + 2);
    }
    kernel.entry = signature.substr(0, signature.find('('));
    kernel.parameters = between(signature, "(", ")");
    string first_statements = between(source.substr(source.find("__global__ void ")), "{\n", "griddepcontrol.wait");
    kernel.waits_first = contains(source, "griddepcontrol.wait") && first_statements.find_first_of("[=") == none;
    kernel.text = for_host(source, kernel.entry);
    return success;
}

string build(Kernel& kernel) {
    bool is_hot = kernel.seconds_run > hot_seconds;
    if (kernel.exports && (kernel.is_optimised || !is_hot)) return {};
    // Without contraction, both builds give the same bits.
    const string flags =
        " -xc++ -std=c++17 -w -pipe -shared -fPIC -nostdlib -fvisibility=hidden -march=x86-64-v3 -ffp-contract=off"
        " -fno-math-errno -fno-exceptions -fno-asynchronous-unwind-tables -fno-strict-aliasing"
        " -fsanitize=bounds-strict,alignment -fsanitize-undefined-trap-on-error";
    string stem = setting("STAND_IN_KERNELS") + "/" + std::to_string(std::hash<string>()(flags + kernel.text));
    kernel.is_optimised = is_hot || access((stem + ".fast.so").c_str(), R_OK) == 0;
    string library = stem + (kernel.is_optimised ? ".fast.so" : ".so");

    if (access(library.c_str(), R_OK) != 0) {
        string partial = stem + ".partial" + std::to_string(getpid());
        // The paths travel as arguments, so they may hold any character.
        auto quoted = [](string path) { return replace_all(path, "'", "'\\''"), "'" + path + "'"; };
        string command = "g++" + flags + (kernel.is_optimised ? " -O1" : " -O0") + " - -o " + quoted(partial);
        FILE* compiler = popen(command.c_str(), "we");
        if (compiler) fputs(kernel.text.c_str(), compiler);
        if (!compiler || pclose(compiler) != 0 || rename(partial.c_str(), library.c_str()) != 0) return "g++ failed";
    }
    // Kernels are linked against nothing, which is quicker.
    static void* math = dlopen("libm.so.6", RTLD_NOW | RTLD_GLOBAL);
    void* handle = math ? dlopen(library.c_str(), RTLD_NOW) : nullptr;
    if (!handle) return dlerror();
    kernel.exports = (const KernelExports*)dlsym(handle, "stand_in_exports");
    return kernel.exports ? "" : "it exports nothing";
}

#define PRODUCT(name, member)                                                                                     \
    ENTRY_POINT name##Size(Program* program, size_t* size) { return *size = program->member.size() + 1, 0; }      \
    ENTRY_POINT name(Program* program, char* bytes) { return strcpy(bytes, program->member.c_str()), 0; }

#define COMPILER(prefix, is_musa)                                                                                 \
    ENTRY_POINT prefix##CreateProgram(Program** program, const char* source, const char*, int headers, void*, void*) { \
        return *program = new Program{source, {}, {}}, headers == 0 ? 0 : 3;                                      \
    }                                                                                                             \
    ENTRY_POINT prefix##CompileProgram(Program* program, int count, const char* const* options) {                 \
        return compile(program, count, options, is_musa);                                                         \
    }                                                                                                             \
    ENTRY_POINT prefix##DestroyProgram(Program** program) { return delete *program, *program = nullptr, 0; }      \
    PRODUCT(prefix##GetProgramLog, log)

COMPILER(nvrtc, false)
COMPILER(mtrtc, true)
PRODUCT(nvrtcGetCUBIN, image)
PRODUCT(nvrtcGetPTX, image)
PRODUCT(mtrtcGetFatBin, image)

ENTRY_POINT nvrtcVersion(int* major, int* minor) { return *major = 12, *minor = 0, 0; }
ENTRY_POINT nvrtcGetNumSupportedArchs(int* count) { return *count = 3, 0; }
ENTRY_POINT nvrtcGetSupportedArchs(int* levels) { return levels[0] = 75, levels[1] = 80, levels[2] = 90, 0; }
