"""Find the folders and files that a compiler's flags name."""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping

# The folder follows at once, or as the next word.
_FOLDER_FLAG = re.compile(
    r"(?:-I|-isystem|-iquote|-idirafter|--include-path|--system-include)=?(?P<folder>.*)"
)
_PASSED_ON = re.compile(r"(?:-Xcompiler|--compiler-options|-Wp)[=,](?P<flags>.*)", re.DOTALL)
_OPTIONS_FILE_FLAGS = ("--options-file", "-optf")
_RESPONSE_FILE = re.compile(r"(?:^|[=,])(?:@|--options-file=|-optf=)(?=(?P<rest>.+))")


def split_words(flags: str) -> list[str]:
    try:
        return shlex.split(flags)
    except ValueError:
        return flags.split()


def for_preprocessing(command: Iterable[str]) -> list[str]:
    """nvcc preprocesses for one architecture only."""
    return [word for word in command if word != "-c" and not word.startswith("-gencode")]


def include_folders(words: Iterable[str], variables: Mapping[str, str]) -> Iterator[str]:
    """Those that flags and variables name, as they are written."""
    expects_folder = False
    for word in words:
        passed_on = _PASSED_ON.fullmatch(word)
        for part in passed_on["flags"].split(",") if passed_on else [word]:
            flag = _FOLDER_FLAG.fullmatch(part)
            if expects_folder:
                yield from _whole_and_parts(part)
            elif flag:
                yield from _whole_and_parts(flag["folder"])
            expects_folder = bool(flag and not flag["folder"])
    for name in ("CPATH", "CPLUS_INCLUDE_PATH"):
        if value := variables.get(name):
            yield from (folder or "." for folder in value.split(":"))


def response_files(words: list[str]) -> Iterator[str]:
    """The names that may be those of files of further flags."""
    for before, word in zip(["", *words], words, strict=False):
        if before in _OPTIONS_FILE_FLAGS:
            yield from _whole_and_parts(word)
        elif not word.startswith("-D"):
            for found in _RESPONSE_FILE.finditer(word):
                yield from _whole_and_parts(found["rest"])


def _whole_and_parts(value: str) -> list[str]:
    """nvcc reads a comma as a separator, and gcc as part of the name."""
    return [name for name in dict.fromkeys([value, *value.split(",")]) if name]
