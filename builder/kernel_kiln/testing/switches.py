"""The variables that would make `kernels` run other code than the tests mean."""

import os

from kernel_kiln.util.diagnostics import KilnError

_SWITCHES = {
    "DISABLE_KERNEL_MAPPING": "kernelize would keep each layer's own forward",
    "UNSTABLE_KERNELS_ALL_LATEST": "kernels from the Hub would ignore their versions and locks",
}


def check_switches() -> None:
    for name, effect in _SWITCHES.items():
        if os.environ.get(name, "").upper() not in ("", "0", "OFF", "NO", "FALSE"):
            raise KilnError(f"{name} is set, so {effect}; unset it")
