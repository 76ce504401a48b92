"""Copy a folder out of the store. The pinned `cp` sets ACLs, which Nix forbids its builders."""

import sys
from pathlib import Path

from derivation import copy_writable

if __name__ == "__main__":
    copy_writable(sys.argv[1], Path(sys.argv[2]))
