# Written by Kiln. Build with `python setup.py build_kernel`; build.toml says what.
from kernel_kiln import setup

setup(__file__)
