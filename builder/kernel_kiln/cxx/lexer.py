"""Tell the code of a C++ source from its comments and literals."""

import re

COMMENT_OR_LITERAL = re.compile(
    r"""
      (?P<comment> //(?:\\\n|[^\n])*             # A backslash continues it on the next line.
                 | /\*.*?\*/ )
    | R"(?P<delimiter>[^\s()\\"]*)\(.*?\)(?P=delimiter)"    # A raw string.
    | "(?:\\.|[^"\\\n])*"
    | (?<![0-9A-Fa-f])'(?:\\.|[^'\\\n])+'        # A character, and not the quotes of 1'000'000.
    """,
    re.DOTALL | re.VERBOSE,
)


def without_comments(text: str) -> str:
    """Join continued lines and put a space for each comment, as the preprocessor does."""
    joined = text.removeprefix("\ufeff").replace("\\\n", "")
    return COMMENT_OR_LITERAL.sub(lambda found: " " if found["comment"] else found[0], joined)


def code_only(text: str) -> str:
    """Put an empty string for each comment and literal."""
    return COMMENT_OR_LITERAL.sub('""', text)


def blank_comments(text: str) -> str:
    """Put spaces for comments, so that every offset and line number stays the same."""

    def replacement(found: re.Match[str]) -> str:
        # A raw string may hold lines that look like directives.
        kept = found[0].replace("#", " ") if found[0].startswith("R") else found[0]
        return blank(found) if found["comment"] else kept

    return COMMENT_OR_LITERAL.sub(replacement, text)


def blank_literals(text: str) -> str:
    """Put spaces for literals as well as for comments."""
    return COMMENT_OR_LITERAL.sub(blank, text)


def blank(found: re.Match[str]) -> str:
    return re.sub(r"[^\n]", " ", found[0])


def words_in(*texts: str) -> list[str]:
    return re.findall(r"\w+", " ".join(texts))
