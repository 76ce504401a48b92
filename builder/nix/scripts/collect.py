"""Gather variants in one folder, as real files that can be copied anywhere."""

from derivation import copy_writable, out, spec

if __name__ == "__main__":
    for name, variant in spec().items():
        copy_writable(variant, out() / name)
