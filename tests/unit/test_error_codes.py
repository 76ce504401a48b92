"""Every error and warning has a code, and the manual lists just the codes that exist."""

import ast
import re

from helpers import REPO

SOURCES = sorted(REPO.glob("builder/**/*.py"))
# The position of the code among each function's arguments.
CODE_ARGUMENT = {"Diagnostic": 0, "KilnError": 1, "warn": 1}


def calls():
    for path in SOURCES:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Call) and getattr(node.func, "id", "") in CODE_ARGUMENT:
                yield f"{path.relative_to(REPO)}:{node.lineno}", node


def documented_codes():
    page = (REPO / "docs/reference/error-codes.md").read_text()
    return set(re.findall(r"`([^`]+)`", " ".join(re.findall(r"(?m)^\| ([^|]+) \|", page))))


def test_no_error_with_a_message_lacks_a_code():
    for place, call in calls():
        has_message = isinstance(call.args[0], ast.Constant | ast.JoinedStr)
        if call.func.id == "KilnError" and has_message:
            assert len(call.args) + len(call.keywords) == 2, place


def test_each_code_is_in_the_manual():
    used = set()
    for _, call in calls():
        for argument in call.args[CODE_ARGUMENT[call.func.id] :][:1]:
            choices = [argument]
            if isinstance(argument, ast.IfExp):
                choices = [argument.body, argument.orelse]
            used |= {choice.value for choice in choices if isinstance(choice, ast.Constant)}
    assert len(used) > 50
    assert sorted(used - documented_codes()) == []


def test_no_code_of_the_manual_has_left_the_source():
    text = "".join(path.read_text() for path in (*SOURCES, *REPO.glob("builder/nix/*.nix")))
    quoted = set(re.findall(r"""["[]([a-z0-9+-]+)[]"]""", text))
    assert sorted(documented_codes() - quoted) == []
