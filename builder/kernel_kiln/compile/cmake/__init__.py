"""Configure a CMake build folder, and track what a CMakeLists.txt adds."""
