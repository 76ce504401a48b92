"""Kernels that share a repository."""

import re

ANSWER = """\
    #include <by_include.h>
    #include <by_library.h>
    #include "../../common/by_path.h"
    #include "linked/by_link.h"
    const char* shared();
    const char* answer() { return *shared() ? BY_INCLUDE BY_LIBRARY BY_PATH BY_LINK : ""; }
"""


def share(kernel):
    """Reach a header in each way that there is, and a source."""
    kernel.write("src/answer.cpp", ANSWER)
    kernel.write("../include/by_include.h", '#define BY_INCLUDE "a"')
    kernel.write("../library/by_library.h", '#define BY_LIBRARY "b"')
    kernel.write("../common/by_path.h", '#define BY_PATH "c"')
    kernel.write("../far/target/by_link.h", '#include "../beyond.h"')
    kernel.write("../far/beyond.h", '#define BY_LINK "d"')
    (kernel.root / "src/linked").symlink_to("../../far/target")
    kernel.write("../common/shared.cpp", "const char* shared() { return __FILE__; }")
    kernel.edit("build.toml", '["include"]', '["../include"]')
    kernel.edit("build.toml", '["torch"]', '["torch", "words"]')
    kernel.edit("build.toml", '"src/answer.cpp"', '"src/answer.cpp", "../common/*.cpp"')
    kernel.edit("build.toml", "[torch]", '[header-library.words]\npath = "../library"\n[torch]')
    return kernel


def verdicts(output):
    """The summary of a command that served several kernels."""
    return dict(re.findall(r"(?m)^(\S+) +(ok|failed|skipped)(?:$|  )", output))
