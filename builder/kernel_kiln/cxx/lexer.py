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
