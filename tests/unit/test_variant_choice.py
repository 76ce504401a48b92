"""Kiln reads variants' names and chooses among them as the real loader does."""

import random
from contextlib import suppress
from itertools import product

import pytest
from kernels._internals import backends, variants
from packaging.version import Version

from kernel_kiln.variant import choice
from kernel_kiln.variant.names import shadows

FRAMEWORKS = ("torch213", "torch215", "torch213-cxx11", "torch213-cxx98", "torch-stable-abi29")
FRAMEWORKS += ("torch-stable-abi214", "torch-stable-abi29-cxx11", "tvm-ffi01", "tvm-ffi02")
DOTTED = ("torch-2.13", "torch-2.15-cxx11", "torch-stable-abi-2.9", "tvm-ffi-0.1", "sdk", "torch")
TAGS = ("cpu", "cu126", "cu130", "cu132", "rocm71", "rocm714", "xpu20253", "cu", "cpu11")
DOTTED_TAGS = ("-cpu", "-cuda-13.0", "-cuda-13.2", "-rocm-7.1", "-cuda", "-cu130", "")
PYTHONS = ("3.9-abi3", "3.12-abi3", "3.15-abi3t", "3.12-abi3t")
NAMES = [
    *(f"{a}-{b}-{c}-linux" for a, b, c in product(FRAMEWORKS, TAGS, ("x86_64", "aarch64"))),
    *(f"{a}{b}-cpython-{c}-x86_64-linux" for a, b, c in product(DOTTED, DOTTED_TAGS, PYTHONS)),
    *(f"{a}-{b}" for a, b in product(("torch", "sdk"), ("cpu", "cuda", "rocm", "universal", "x"))),
    "sdk",
]
BACKENDS = {
    ("cpu", None): backends.CPU(),
    **{
        ("cuda", v): backends.CUDA(Version("{}.{}".format(*v))) for v in ((12, 6), (13, 0), (13, 2))
    },
    **{("rocm", v): backends.ROCm(Version("{}.{}".format(*v))) for v in ((7, 1), (7, 14))},
    ("xpu", (2025, 3)): backends.XPU(Version("2025.3")),
}
ENVIRONMENTS = [
    choice.Environment(*backend, torch, (machine, "linux"), python, abi, tvm_ffi, is_free)
    for backend, torch, machine, (python, is_free), abi, tvm_ffi in product(
        BACKENDS,
        ((2, 13), (2, 15)),
        ("x86_64", "aarch64"),
        (((3, 11), False), ((3, 15), False), ((3, 15), True)),
        (True, False),
        ((0, 1), (0, 2)),
    )
]


def loaders_order(names, here):
    """Of equal ones, the loader prefers the one that is listed first."""
    torch, tvm_ffi, python = (
        Version("{}.{}".format(*v)) for v in (here.torch, here.tvm_ffi, here.python)
    )
    accepted, _ = variants._resolve_variant_for_system(
        names,
        BACKENDS[here.backend, here.toolkit],
        *here.system,
        torch,
        here.cxx11_abi,
        tvm_ffi,
        python_version=python,
        free_threaded=here.is_free_threaded,
    )
    return [each.variant_str for each in accepted]


@pytest.fixture(scope="module")
def orders():
    """In each environment, with the names listed both ways round."""
    parsed = []
    for name in NAMES:
        with suppress(ValueError):
            parsed.append(variants.parse_variant(name))
    return {
        here: [loaders_order(parsed[::step], here) for step in (1, -1)] for here in ENVIRONMENTS
    }


def test_the_same_names_are_taken_in_the_same_order(orders):
    readable = {text: name for text in NAMES if (name := choice.read(text))}
    for here, (order, _) in orders.items():
        taken = [text for text, name in readable.items() if not choice.why_refused(name, here)]
        assert sorted(taken, key=lambda text: readable[text].rank) == order, here
    assert choice.choose(NAMES, here) == order[0]


def test_a_name_shadows_another_if_the_loader_ever_prefers_it(orders):
    preferred = set()
    for order in {tuple(order) for both in orders.values() for order in both}:
        preferred.update((a, b) for index, a in enumerate(order) for b in order[index + 1 :])
    assert ("torch213-cxx11-rocm71-x86_64-linux", "torch-rocm") in preferred
    others = random.Random(0).sample(sorted({*product(NAMES, NAMES)} - preferred), 5000)
    assert [pair for pair in preferred if not shadows(*pair)] == []
    assert [pair for pair in others if shadows(*pair)] == []
