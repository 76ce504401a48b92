"""Leave kernels out of a preprocessed source, and read from its PTX which ones those were.

A kernel is chosen by a hash of its C++ name, which is all that the source can know of it. One that
is left out keeps its symbol, and its PTX holds that hash.
"""

import re
from collections.abc import Collection, Mapping

from kernel_kiln.backends.cuda.kernel_bodies import OWN_HASH, body_end, body_starts, split_start

_MARK = "// kiln: out of focus"
_MARKED = re.compile(rf"{_MARK} (-?\d+)")
_IS_WANTED = """\
constexpr __attribute__((device)) bool kiln_is_wanted(unsigned hash) {{ \
  switch (hash) {{ {cases} return true; default: return false; }} \
}}
"""
# A template's instance that is not wanted is never instantiated, and so costs next to nothing.
_BEFORE = f" if constexpr (::kiln_is_wanted({OWN_HASH})) {{"
# The guard stops every launch first. The trap is for one that it could not see.
_AFTER = f"""}} else {{ \
  constexpr unsigned kiln_hash = {OWN_HASH}; \
  asm volatile("trap; {_MARK} %0" :: "n"(kiln_hash)); \
}} """


def focused_source(preprocessed: str, wanted: Collection[int]) -> str:
    start, text = split_start(preprocessed)
    cases = "".join(f"case {each}u: " for each in sorted(wanted))
    parts, done = [start, _IS_WANTED.format(cases=cases)], 0
    for body in body_starts(text):
        end = body_end(text, body)
        if end is not None and body >= done:
            parts += [text[done:body], _BEFORE, text[body:end], _AFTER]
            done = end
    return "".join([*parts, text[done:]])


def left_out_of(kernels: Mapping[str, str]) -> dict[str, int]:
    """Given each kernel's PTX by its symbol, return the hashes of those that were left out."""
    marks = {name: _MARKED.search(text) for name, text in kernels.items()}
    return {name: int(mark[1]) % 2**32 for name, mark in marks.items() if mark}
