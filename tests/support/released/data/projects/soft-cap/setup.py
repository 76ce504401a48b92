# Written by Kiln. Build with `python setup.py build_kernel`; build.toml says what.
try:
    from kernel_kiln import setup
except ModuleNotFoundError:
    raise SystemExit(
        "kiln: error: this Python has no Kiln; install kernel-kiln beside Torch, "
        "and give pip the option --no-build-isolation"
    ) from None

setup(__file__)
