# What an author would write for plain CMake. The KERNEL_ variables come from the command line.
cmake_minimum_required(VERSION 3.25)
project(peer CXX)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(Torch REQUIRED)
add_library(peer MODULE ${KERNEL_SOURCES})
target_include_directories(peer PRIVATE ${KERNEL_INCLUDE})
target_compile_definitions(peer PRIVATE TORCH_EXTENSION_NAME=peer)
target_compile_options(peer PRIVATE
  "$<$<COMPILE_LANGUAGE:CXX>:${KERNEL_CXX}>"
  "$<$<COMPILE_LANGUAGE:CUDA>:${KERNEL_NVCC}>")
target_link_libraries(peer PRIVATE ${TORCH_LIBRARIES} Python::Module)
