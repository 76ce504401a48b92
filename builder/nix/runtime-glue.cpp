// What members of a new libstdc++.a ask of each other, and the old shared library hides.
// Their own definitions would bring along second copies of state that the process must share.
#include <cstdlib>

namespace __cxxabiv1 {
[[noreturn]] void __terminate(void (*handler)()) noexcept {
  try {
    handler();
  } catch (...) {
  }
  std::abort();
}

[[noreturn]] void __unexpected(void (*handler)()) {
  handler();
  std::abort();
}
}  // namespace __cxxabiv1

namespace std {
// From gcc 13, <iostream> names this. The shared library sets up the streams.
void ios_base_library_init() {}
}  // namespace std
