"""CMake's compile commands, in the form that records keep."""


def split_command(arguments: list[str], root: str) -> tuple[str, list[str], dict[str, str]]:
    """Return the source, the command without its outputs, and those outputs by their flags.

    Paths in the project become relative, so that they are the same in every checkout.
    """

    def relative(path: str) -> str:
        return "." if path == root else path.removeprefix(f"{root}/")

    command, outputs = arguments[:1], {}
    words = iter(arguments[1:])
    for word in words:
        if word in ("-o", "-MF", "-MT"):
            outputs[word] = next(words)
        elif word.startswith("-I"):
            command.append("-I" + relative(word[2:]))
        elif word != "-MD":
            command.append(relative(word))
    after_last_c = len(command) - command[::-1].index("-c")
    return command[after_last_c], command, outputs


def hashed_command(command: list[str]) -> list[str]:
    """The number of threads does not affect the object."""
    return [word for word in command if not word.startswith("--threads=")]
