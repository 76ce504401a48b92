# CUDA's part of Kiln.cmake.

set(KILN_DEVICE_LANGUAGE CUDA)

macro(_kiln_enable_device_language)
  set(CMAKE_CUDA_HOST_COMPILER "${KILN_NVCC_HOST}")
  # Each source brings its own -gencode flags.
  set(CMAKE_CUDA_ARCHITECTURES OFF)
  # CMake links a test program, and the nvcc of NVIDIA's wheels does not know its libraries.
  set(ENV{LIBRARY_PATH} "${KILN_CUDA_LIBRARIES}:$ENV{LIBRARY_PATH}")
  # Only while CMake identifies nvcc, which it does without a section's own flags.
  set(ENV{NVCC_APPEND_FLAGS} "$ENV{NVCC_APPEND_FLAGS} -allow-unsupported-compiler")
  _kiln_enable_language(CUDA "${KILN_NVCC}")
  # Or CMake adds a -std of its own, and nvcc warns about the second.
  set(CMAKE_CUDA_STANDARD_DEFAULT "")
endmacro()

# The defaults of the targets that a kernel adds.
macro(_kiln_prepare_device_additions)
  set(CMAKE_CUDA_ARCHITECTURES ${KILN_CUDA_ARCHITECTURES})
  # Kiln links the runtime that the framework loads.
  set(CMAKE_CUDA_RUNTIME_LIBRARY None)
  target_link_directories(kiln_library PRIVATE "${KILN_CUDA_LIBRARIES}")
  add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:${KILN_CUDA_FLAGS}>")
endmacro()
