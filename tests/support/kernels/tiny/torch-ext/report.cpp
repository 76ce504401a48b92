#include <cstdio>

const char* answer();

__attribute__((constructor)) static void report() {
  std::printf("%s", answer());
  std::fflush(stdout);
}
