// Stands between a focused library and the CUDA runtime, and stops any use of a kernel that was
// left out. Kiln appends a line of KILN_WATCH for each of the runtime's functions.
#include <fcntl.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <stdexcept>
#include <string>
#include <unordered_map>

// Lines of a hash, a space and a symbol.
extern "C" const char kiln_left_out[];

namespace {

// None of these functions takes a floating-point number. So a call that passes on more words than
// any of them has passes on all its arguments, whatever their types.
using Word = std::uintptr_t;
#define KILN_PARAMETERS                                                                       \
  Word a0, Word a1, Word a2, Word a3, Word a4, Word a5, Word a6, Word a7, Word a8, Word a9, \
      Word a10, Word a11, Word a12, Word a13
#define KILN_ARGUMENTS a0, a1, a2, a3, a4, a5, a6, a7, a8, a9, a10, a11, a12, a13

struct Kernel {
  const char* name;
  bool is_reported;
};

struct State {
  std::mutex mutex;
  // By the address that stands for the kernel on the host.
  std::unordered_map<Word, Kernel> kernels;
  std::unordered_map<std::string, std::string> left_out;
};

// Never destroyed, since other destructors may still launch kernels.
State& state() {
  static State* const made = [] {
    auto* state = new State;
    for (const char* line = kiln_left_out; *line; line = std::strchr(line, '\n') + 1) {
      const char* space = std::strchr(line, ' ');
      state->left_out[std::string(space + 1, std::strchr(line, '\n'))] = std::string(line, space);
    }
    return state;
  }();
  return *made;
}

bool report(const std::string& line) {
  const char* path = std::getenv(KILN_LOG_VARIABLE);
  // A test may clear the environment after the library has loaded.
  static const std::string first_path = path ? path : "";
  int file = open(first_path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
  bool is_written = write(file, line.data(), line.size()) == static_cast<ssize_t>(line.size());
  close(file);
  return is_written;
}

__attribute__((constructor)) void find_log() { report(""); }

void check(Word address) {
  State& all = state();
  std::lock_guard<std::mutex> lock(all.mutex);
  auto found = all.kernels.find(address);
  if (found == all.kernels.end() || found->second.is_reported) return;
  std::string name = found->second.name;
  auto missed = all.left_out.find(name);
  if (missed == all.left_out.end()) {
    found->second.is_reported = true;
    report("used " + name + "\n");
    return;
  }
  // If Kiln cannot hear of it, a test that expects an error must not pass.
  if (!report("missed " + name + " " + missed->second + "\n")) std::abort();
  throw std::runtime_error("kiln: --focus left out the kernel " + name);
}

// `parameters` is a structure that may have a kernel's address at that offset.
[[maybe_unused]] void check_field(Word parameters, int offset) {
  if (parameters) check(*reinterpret_cast<const Word*>(parameters + offset));
}

}  // namespace

extern "C" Word __real___cudaRegisterFunction(KILN_PARAMETERS);
extern "C" Word __wrap___cudaRegisterFunction(KILN_PARAMETERS) {
  {
    std::lock_guard<std::mutex> lock(state().mutex);
    state().kernels[a1] = {reinterpret_cast<const char*>(a3), false};
  }
  return __real___cudaRegisterFunction(KILN_ARGUMENTS);
}

// Weak, because the runtime that Torch loads may be older than the toolkit's.
#define KILN_WATCH(name, checks)                                       \
  extern "C" __attribute__((weak)) Word __real_##name(KILN_PARAMETERS); \
  extern "C" Word __wrap_##name(KILN_PARAMETERS) {                     \
    checks;                                                            \
    return __real_##name(KILN_ARGUMENTS);                              \
  }
