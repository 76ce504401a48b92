import pytest

from helpers import kiln, warning_codes
from kernel_kiln.hub.card import render_card
from kernel_kiln.project.reader import read_project
from kernel_kiln.util.diagnostics import KilnError

PACKAGE = "torch-ext/soft_cap"


def card(kernel, template, repo_id=None):
    kernel.write("CARD.md", template)
    return render_card(read_project(kernel.root), repo_id)


def test_a_project_needs_no_card(noarch):
    (noarch.root / "CARD.md").unlink(missing_ok=True)
    assert render_card(read_project(noarch.root)) is None


def test_the_variables_come_from_the_project(noarch):
    template = "{{ version }} {{ license }} [{{ upstream }}] [{{ source }}] {{ has_benchmark }}\n"
    assert card(noarch, template) == "1 apache-2.0 [] [] False\n"
    urls = 'upstream = "https://example.com/a"\nsource = "https://example.com/b"'
    noarch.edit("build.toml", "version = 1", f"version = 3\n{urls}")
    noarch.write("benchmarks/benchmark.py", "")
    expected = "3 apache-2.0 [https://example.com/a] [https://example.com/b] True\n"
    assert card(noarch, template) == expected


def test_the_repository_is_the_given_one_or_the_projects_or_its_name(noarch):
    assert card(noarch, "{{ repo_id }}", "other/place") == "other/place"
    assert card(noarch, "{{ repo_id }}") == "kiln-examples/soft-cap"
    noarch.edit("build.toml", '[general.hub]\nrepo-id = "kiln-examples/soft-cap"', "")
    assert card(noarch, "{{ repo_id }}") == "soft-cap"


@pytest.mark.parametrize(
    ("source", "functions"),
    [
        ("", ""),
        ("__all__ = ['b', 'layers', 'a']", "b a"),
        ("__all__ = ['old']\n__all__: list[str] = ['a'] + ['b', *more]", "a b"),
        ("__all__ = [a, 'b'] + more", "a b"),
        ("__all__ = ('a',)\n__all__ += ('b', 'a')", "a b"),
        ("__all__ = []\n__all__.append('a')\n__all__.extend(['b'])", "a b"),
    ],
)
def test_functions_are_read_without_running_the_kernel(noarch, source, functions):
    noarch.write(f"{PACKAGE}/__init__.py", f"raise SystemExit\n{source}")
    assert card(noarch, "{{ functions | join(' ') }}") == functions


@pytest.mark.parametrize("module", ["layers.py", "layers/__init__.py"])
def test_layers_are_listed_only_if_exported(noarch, module):
    noarch.write(f"{PACKAGE}/{module}", "class Cap:\n    class Inner: ...\ndef helper(): ...")
    template = "{% for layer in layers %}\n- {{ layer }}\n{% endfor %}\n"
    assert card(noarch, template) == ""
    noarch.edit(f"{PACKAGE}/__init__.py", '["soft_cap"]', '["soft_cap", "layers"]')
    assert card(noarch, template) == "- Cap\n"


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ("{% endif %}", "endif"),
        ("{{ version | no_such_filter }}", "no_such_filter"),
        ("{{ version / 0 }}", "division by zero"),
        ("{{ missing.name }}", "'missing' is undefined"),
        ("{{ repo_id.__class__.__name__ }}", "unsafe"),
        ("{% include 'build.toml' %}", "no loader"),
    ],
)
def test_a_mistake_in_the_template_names_its_line(noarch, mistake, cause):
    with pytest.raises(KilnError, match=rf"CARD\.md:3: .*{cause}") as raised:
        card(noarch, f"one\ntwo\n{mistake}\nfour\n")
    assert raised.value.diagnostic.code == "bad-card"


def test_unreadable_sources_are_named(noarch):
    (noarch.root / "CARD.md").write_bytes(b"caf\xe9")
    with pytest.raises(KilnError, match=r"CARD\.md.*UTF-8"):
        render_card(read_project(noarch.root))
    noarch.write(f"{PACKAGE}/__init__.py", "import torch\ndef (\n")
    with pytest.raises(KilnError, match=r"__init__\.py:2: "):
        card(noarch, "")


def test_an_unknown_variable_is_blank_and_warns(noarch, capsys):
    assert card(noarch, "[{{ licence }}]{% for n in range(1) %}{{ n }}{% endfor %}") == "[]0"
    (warning,) = capsys.readouterr().err.splitlines()
    assert warning_codes(warning) == ["bad-card"]
    assert "'licence'" in warning


def test_a_new_project_has_a_card(tmp_path, capsys):
    kiln("init", "--name", "my-org/my-op", cwd=tmp_path)
    text = render_card(read_project(tmp_path / "my-op"))
    assert text.startswith("---\nlibrary_name: kernels\nlicense: apache-2.0\n---\n\n# my-org/my-op")
    assert 'get_kernel("my-org/my-op", version=1' in text
    assert text.endswith("## Functions\n\n- `relu`\n")
    assert not capsys.readouterr().err
