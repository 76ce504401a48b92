"""Read the manual as a user who types what it says."""

import re

from helpers import REPO

DOCS = REPO / "docs"
SKILL = REPO / "templates/skills/kiln/SKILL.md"


def blocks(text):
    """The language and the lines of each fenced block."""
    return re.findall(r"(?ms)^```(\w*)\n(.*?)^```$", text)


def section(page, heading):
    return re.search(rf"(?ms)^## {heading}$(.*?)(?=^## |\Z)", (DOCS / page).read_text())[1]


def quotes(quotation, text):
    """In a quotation, three dots stand for any part of a line."""
    return re.search(".*".join(map(re.escape, quotation.split("..."))), text) is not None
