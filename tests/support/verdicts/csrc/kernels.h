// Each backend's file defines these, and the binding makes right and wrong ops of them.
#pragma once

#include <cstdint>

// Each reads `count` contiguous floats.
enum class Relu { kRight, kLosesNan, kOneBlock, kNoTailCheck, kDefaultStream };
void relu(float* out, const float* x, int64_t count, Relu how);

enum class Softmax { kRight, kNoMaximum, kMaximumFromZero, kOneBlock };
void softmax(float* out, const float* x, int64_t rows, int64_t width, Softmax how);
