"""Make a shard: the preprocessed source, in which all but some kernels return at once.

The front end still sees every body, so each shard has the same symbols as the whole file. It is
the optimiser, which takes the time, that finds the other bodies dead.
"""

from itertools import pairwise

from kernel_kiln.backends.cuda.kernel_bodies import OWN_HASH, body_starts, split_start

# In the PTX of each kernel that a shard leaves to another.
LEFT_OUT = "// kiln: left out"

# A kernel that is kept must get no code from this, since even dead code can reorder its own.
# The variable is no constant, or the front end would drop the body and rename the file's strings.
_GUARD = """ \
if constexpr ({hash} % {count}u != {index}u) {{ \
  bool kiln_skips = true; \
  if (kiln_skips) {{ asm volatile("{mark}"); return; }} \
}}"""


class ShardableSource:
    def __init__(self, preprocessed: str) -> None:
        self._start, text = split_start(preprocessed)
        cuts = [0, *body_starts(text), len(text)]
        self._parts = [text[start:end] for start, end in pairwise(cuts)]

    def shard(self, index: int, count: int) -> str:
        guard = _GUARD.format(hash=OWN_HASH, index=index, count=count, mark=LEFT_OUT)
        return self._start + guard.join(self._parts)
