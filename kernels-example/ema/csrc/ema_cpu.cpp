#include <algorithm>

#include "ema.h"

void ema_cpu(const EmaArgs& args) {
  std::copy_n(args.x, args.channels, args.out);
  for (int64_t i = args.channels; i < args.steps * args.channels; ++i) {
    args.out[i] = args.decay * args.out[i - args.channels] + (1 - args.decay) * args.x[i];
  }
}
