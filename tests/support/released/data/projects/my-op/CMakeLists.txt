# Written by Kiln. The sources and flags come from build.toml.
cmake_minimum_required(VERSION 3.25)
project(kernel LANGUAGES NONE)
find_program(Python_EXECUTABLE NAMES python3 python REQUIRED)

# Kiln sets this when it runs CMake itself. Otherwise, ask it to read build.toml.
set(kiln_modules "$ENV{KILN_CMAKE_FOLDER}")
if(NOT kiln_modules)
  get_cmake_property(cache_entries CACHE_VARIABLES)
  list(FILTER cache_entries INCLUDE REGEX "^CMAKE_(BUILD_TYPE|.*_COMPILER|CUDA_ARCHITECTURES)$")
  foreach(entry IN LISTS cache_entries)
    list(APPEND definitions "${entry}=$CACHE{${entry}}")
  endforeach()
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -P -m kernel_kiln.cmake_hook configure
            "${CMAKE_BINARY_DIR}" "${CMAKE_SOURCE_DIR}" ${definitions}
    OUTPUT_VARIABLE kiln_modules
    COMMAND_ERROR_IS_FATAL ANY)
endif()

include("${kiln_modules}/Kiln.cmake")
kiln_add_kernel()
