"""Read C++ and CUDA as text, without a compiler."""
