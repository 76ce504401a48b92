"""When two builds count as having the same device code."""

import pytest

from kernel_kiln.backends.cuda.device_code import device_code

LOWERED = """
# 7 "/one/torch/Half.h"
struct Unused;
enum Mode {
fast,
slow = 4};
typedef unsigned short Bits;
struct Half {
Bits x;};
struct Unused {
int y;};
typedef struct Half Pair[2];
__global__ __var_used__ void kernel(
Pair *p){
int __cuda_local_var_61338_7_non_const_a; int __T5; int __T6;
__T5 = slow;
}}
"""


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ('7 "/one', '9 "/other', True),
        ("61338", "70000", True),
        ("__T5", "__T80", True),
        ("int y;", "long y;", True),
        ("struct Unused;", "enum More {\nred};", True),
        ("unsigned short", "unsigned int", False),
        ("slow = 4", "slow = 5", False),
        ("Pair[2]", "Pair[3]", False),
        ("Bits x;};", "Bits x;} __attribute__((aligned(4)));", False),
        ("__T5 = slow", "__T6 = slow", False),
    ],
)
def test_only_positions_and_unused_types_are_ignored(old, new, is_same):
    assert old in LOWERED
    assert (device_code(LOWERED) == device_code(LOWERED.replace(old, new))) == is_same
