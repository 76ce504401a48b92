"""Make Kiln's source importable, with its bytecode."""

import compileall
from py_compile import PycInvalidationMode

from derivation import copy_writable, out, site_packages, spec

if __name__ == "__main__":
    copy_writable(spec()["source"], out() / "kiln")
    package = out() / "kiln/builder/kernel_kiln"
    compileall.compile_dir(package, quiet=1, invalidation_mode=PycInvalidationMode.UNCHECKED_HASH)
    site_packages(out()).mkdir(parents=True)
    (site_packages(out()) / package.name).symlink_to(package)
