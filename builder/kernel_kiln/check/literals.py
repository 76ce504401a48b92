"""The parts of a C++ source that are not code."""

import re

_LITERAL = r"""R"([^\s()\\"]*)\(.*?\)\1"|"(?:\\.|[^"\\\n])*"|(?<![0-9A-Fa-f])'(?:\\.|[^'\\\n])+\'"""
COMMENT_OR_LITERAL = re.compile(rf"//(?:\\\n|[^\n])*|/\*.*?\*/|{_LITERAL}", re.DOTALL)
