"""Render a kernel's card from its `CARD.md`, which is a Jinja template."""

import ast
import re
import traceback
from pathlib import Path
from typing import Any

from kernel_kiln.project.model import Project
from kernel_kiln.util import KilnError, warn

# `license: {{ license }}` on a line of its own. The match ends before the closing braces.
_LICENSE_LINE = r"(?m)^(license: *\{\{ *license)(?= *\}\}\s*$)"
# What YAML reads as a string without quotes, unless it is one of the keywords.
_PLAIN_YAML = r"[a-z]([a-z0-9.+ ()-]*[a-z0-9+)])?"
_YAML_KEYWORDS = ("true", "false", "yes", "no", "on", "off", "null")


def render_card(project: Project, repo_id: str | None = None) -> str | None:
    """Return None if the project has no card."""
    path = project.root / "CARD.md"
    if not path.is_file():
        return None
    exported = _exported(project.package / "__init__.py")
    variables = {
        "repo_id": repo_id or project.repo_id or project.name,
        "version": project.version,
        "license": project.license.lower(),
        "upstream": _link(project.urls.get("upstream", "")),
        "source": _link(project.urls.get("source", "")),
        "functions": [name for name in exported if name != "layers"],
        "layers": _layers(project.package) if "layers" in exported else [],
        "has_benchmark": (project.root / "benchmarks/benchmark.py").is_file(),
    }
    return _render(path, variables)


def read_card(path: Path) -> str:
    try:
        return path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise KilnError(f"{path} is not UTF-8; save it as UTF-8", "bad-card") from None


def _link(url: str) -> str:
    """Encode what would end a link in Markdown or HTML."""
    return re.sub(r"""[<>"'`()\\]""", lambda sign: f"%{ord(sign[0]):02X}", url)


def _render(path: Path, variables: dict[str, Any]) -> str:
    try:
        from jinja2 import TemplateSyntaxError, meta
        from jinja2.sandbox import SandboxedEnvironment
    except ImportError:
        raise KilnError("cards need Jinja; run `pip install jinja2`", "missing-package") from None
    jinja = SandboxedEnvironment(trim_blocks=True, keep_trailing_newline=True)
    text, licence = read_card(path), variables["license"]
    # Cards put the licence in their YAML header without quotes, where `:` or `#` has a meaning.
    if licence in _YAML_KEYWORDS or not re.fullmatch(_PLAIN_YAML, licence):
        text = re.sub(_LICENSE_LINE, r"\1 | tojson", text, count=1)
    try:
        card = jinja.from_string(text).render(variables)
    except TemplateSyntaxError as error:
        raise KilnError(f"{path}:{error.lineno}: {error.message}", "bad-card") from None
    # An expression in a template can raise anything.
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        line = next((f.lineno for f in reversed(frames) if f.filename == "<template>"), 1)
        raise KilnError(f"{path}:{line}: {error}", "bad-card") from None
    # Other builders leave such a name blank too, so their cards must not fail here.
    for name in sorted(meta.find_undeclared_variables(jinja.parse(text)) - set(variables)):
        warn(f"{path}: {name!r} is left blank; use one of {', '.join(variables)}", "bad-card")
    return card


def _exported(path: Path) -> list[str]:
    """Read `__all__` from the source, since importing a kernel needs its Torch and its library."""
    names: list[str] = []
    for statement in _statements(path):
        match statement:
            case ast.Assign([ast.Name("__all__")], value) | ast.AnnAssign(
                ast.Name("__all__"), _, ast.expr() as value
            ):
                names = _strings(value)
            case ast.AugAssign(ast.Name("__all__"), ast.Add(), value) | ast.Expr(
                ast.Call(ast.Attribute(ast.Name("__all__"), "append" | "extend"), [value])
            ):
                names += _strings(value)
    return list(dict.fromkeys(names))


def _strings(node: ast.expr, is_item: bool = False) -> list[str]:
    match node:
        case ast.Constant(str(text)):
            return [text]
        # Some kernels list the function itself, and not its name.
        case ast.Name(name) if is_item:
            return [name]
        case ast.List(items) | ast.Tuple(items):
            return [text for item in items for text in _strings(item, is_item=True)]
        case ast.BinOp(left, ast.Add(), right):
            return _strings(left) + _strings(right)
    return []


def _layers(package: Path) -> list[str]:
    statements = _statements(package / "layers/__init__.py") or _statements(package / "layers.py")
    return [node.name for node in statements if isinstance(node, ast.ClassDef)]


def _statements(path: Path) -> list[ast.stmt]:
    try:
        return ast.parse(path.read_bytes(), path).body if path.is_file() else []
    except SyntaxError as error:
        problem = f"{path}:{error.lineno or 1}: {error.msg}"
        raise KilnError(f"{problem}; fix it, since the card lists its names", "bad-card") from None
