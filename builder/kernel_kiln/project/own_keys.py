"""The keys of `build.toml` that kernel-builder lacks: for linking, generating and machines."""

from kernel_kiln.platforms import SYSTEMS
from kernel_kiln.project.validators import array, matching, named, one_of, table

_TEXTS = array(matching(r"[^\x00]*", "a string"))
_PATH = matching(r"[^\x00\n]+", "a path")
_RELATIVE = matching(r"(?!/)[^\x00\n]+", "a relative path")
_OUTPUT = matching(r"(?!/)(?!(.*/)?\.\.(/|$))[^\x00\n]+", "a relative path, without `..`")
_LIBRARY = matching(r"(?!-)[^\x00\n]+", 'a path, or a name without -l, such as "z"')
_TARGET = matching(r"[A-Za-z0-9_.+:-]+", "the name of a CMake target")
_OPTION = matching(r"[A-Za-z_][A-Za-z0-9_]*=[^\x00\n]*", 'a CMake variable, such as "TESTS=OFF"')

SECTION_KEYS = {
    "c-flags": _TEXTS.about("More compiler flags for the C and assembly files."),
    "libraries": array(_LIBRARY).about("The libraries to link, by name or by path."),
    "library-dirs": array(_PATH).about("The folders to search for those names."),
    "link-flags": _TEXTS.about("More flags for linking."),
}
_MACHINE = one_of(*(system.machine for system in SYSTEMS.values()))
MACHINES = {
    "machines": array(_MACHINE, if_empty="name one, or remove the key").about(
        "A build for any other kind of processor leaves this section out."
    )
}
_GENERATOR = table(
    {
        "command": array(matching(r"[^\x00]*", "a string"), if_empty="name a program").about(
            "The program and its arguments. No shell reads them."
        ),
        "inputs": array(_RELATIVE).about("The files and folders that it reads, with wildcards."),
        "outputs": array(_OUTPUT, if_empty="list what the command writes").about(
            "The files that it writes, with wildcards."
        ),
    },
    required=["command", "outputs"],
)
_CMAKE_LIBRARY = table(
    {
        "path": _RELATIVE.about("The folder with the subproject's CMakeLists.txt."),
        "target": _TARGET.about("The target to link; by default, this table's name."),
        "options": array(_OPTION).about('Variables for the subproject, such as "TESTS=OFF".'),
    },
    required=["path"],
)
TABLES = {
    "generate": named(_GENERATOR).about("Commands that write sources, in the order they run."),
    "cmake-library": named(_CMAKE_LIBRARY).about("CMake subprojects that `libraries` may name."),
}
