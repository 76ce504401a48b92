"""Seeded property tests: the reader of build.toml, its card, and the model of architectures."""

import copy
import json
import tempfile
import tomllib
from dataclasses import replace
from types import SimpleNamespace

import pytest
import yaml
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from hypothesis.configuration import set_hypothesis_home_dir
from jsonschema import Draft7Validator
from kernels._rust import Build

from helpers import REPO
from kernel_kiln.backends.cuda.architectures import Arch, merged, parse_arch_list, show
from kernel_kiln.backends.cuda.targets import section_archs
from kernel_kiln.hub.card import render_card
from kernel_kiln.project.config_file import key_lines
from kernel_kiln.project.json_schema import json_schema
from kernel_kiln.project.model import BACKENDS, Section
from kernel_kiln.project.reader import read_project
from kernel_kiln.settings import read_settings
from kernel_kiln.util.diagnostics import KilnError
from kernel_kiln.util.versions import Version

# Even with no database, Hypothesis keeps caches, by default in the current folder.
_HOME = tempfile.TemporaryDirectory(prefix="kiln-hypothesis-")
set_hypothesis_home_dir(_HOME.name)
seeded = settings(
    derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)

SCHEMA = Draft7Validator(json_schema())

text = st.text("ab .,=#[]{}\"'\\$é中", max_size=6)
texts = st.lists(text, max_size=2)
versions = st.sampled_from(["2.9", "2.10", "12.8"])
scalars = st.sampled_from([0, 6, -1, 2.5, True, "", "cpu", "9.0", "cpp-cuda", [], {}])
values = scalars | st.lists(scalars, max_size=2) | st.dictionaries(text, scalars, max_size=2)


@st.composite
def documents(draw):
    """Valid ones, written from the format's description and not from Kiln's schema."""

    def table(required, optional):
        return draw(st.fixed_dictionaries(required, optional=optional))

    edition = draw(st.sampled_from([4, 5, 6]))
    bounds = {"minver": versions, "maxver": versions}
    general = table(
        {
            "name": st.sampled_from(["ab", "my-op2"]),
            "version": st.integers(0, 99),
            "license": text,
            "backends": st.lists(st.sampled_from(BACKENDS[:6]), min_size=1, unique=True),
        },
        {
            "hub": st.fixed_dictionaries({"repo-id": st.just("a/b")}, optional={"branch": text}),
            "cuda": st.fixed_dictionaries({}, optional=bounds),
            "python-depends": st.just(["einops"]),
        },
    )
    if edition > 4:
        general |= {"edition": edition, "kernel-depends": [{"repo-id": "a/b", "version": 1}]}
    sections = {}
    for name in draw(st.lists(text, max_size=2)):
        backend = draw(st.sampled_from(["cpu", "cuda", "rocm"]))
        own = {
            "cuda": {"cuda-capabilities": st.just(["8.0", "9.0a"]), "cuda-minver": versions},
            "rocm": {"rocm-archs": texts},
        }.get(backend, {})
        sections[name] = table(
            {"src": texts, "depends": st.sampled_from([[], ["torch", "cutlass_4_0"]])},
            {"include": texts, "cxx-flags": texts, **own},
        ) | ({"language": f"cpp-{backend}"} if edition == 6 else {"backend": backend})
    torch = table({"src": texts}, {"pyext": texts, "stable-abi": versions, **bounds})
    return copy.deepcopy({"general": general, "torch": torch, "kernel": sections})


@st.composite
def spellings(draw, document):
    """One of the ways to write `document`, and the line of each key and entry in it."""
    parts, lines = [], {}
    space, newline = draw(st.sampled_from(["", " ", "\t"])), draw(st.sampled_from(["\n", "\r\n"]))
    end = draw(st.sampled_from(["", " # [x] = \"'"])) + newline

    def mark(key):
        lines.setdefault(key, "".join(parts).count("\n") + 1)

    def quoted(word):
        if "'" not in word and draw(st.booleans()):
            return f"'{word}'"
        return json.dumps(word, ensure_ascii=draw(st.booleans()))

    def name(word):
        return word if word.isascii() and word.replace("-", "").isalpha() else quoted(word)

    def pair(key, value):
        parts.append(f"{name(key[-1])}{space}={space}")
        write(key, value)

    def write(key, value):
        mark(key)
        if isinstance(value, list):
            gap = draw(st.sampled_from([space, end]))
            parts.append(f"[{gap}")
            for index, entry in enumerate(value):
                write((*key, index), entry)
                parts.append(f",{gap}")
            parts.append("]")
        elif isinstance(value, dict):
            parts.append("{")
            for index, (inner, entry) in enumerate(value.items()):
                parts.append("," * bool(index))
                pair((*key, inner), entry)
            parts.append("}")
        else:
            parts.append(quoted(value) if isinstance(value, str) else json.dumps(value))

    def table(key, entries):
        headed = [k for k, v in entries.items() if isinstance(v, dict) and draw(st.booleans())]
        for inner in (k for k in entries if k not in headed):
            pair((*key, inner), entries[inner])
            parts.append(end)
        for inner in headed:
            mark((*key, inner))
            parts.append(f"[{space}{'.'.join(map(name, (*key, inner)))}]{end}")
            table((*key, inner), entries[inner])

    table((), document)
    assert tomllib.loads("".join(parts)) == document
    return "".join(parts), lines


def places(value):
    """Each table or array, with each of its keys."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def read(folder, content):
    (folder / "build.toml").write_bytes(content.encode())
    return read_project(folder)


@settings(seeded, max_examples=60)
@given(documents(), st.data())
def test_every_spelling_of_a_valid_file_means_the_same(tmp_path, document, data):
    (first, lines), (second, _) = data.draw(spellings(document)), data.draw(spellings(document))
    assert key_lines(first) == lines
    projects = [read(tmp_path, "\ufeff" + second), read(tmp_path, first)]
    Build.open(tmp_path)
    SCHEMA.validate(document)
    one, other = (replace(p, sections=set(p.sections)) for p in projects)
    assert one == other
    assert {s.title: list(s.cxx_flags) for s in one.sections} == {
        f"kernel.{name}": table.get("cxx-flags", []) for name, table in document["kernel"].items()
    }


@settings(seeded, max_examples=300)
@given(documents(), st.data())
def test_kiln_takes_no_file_that_the_loader_or_the_schema_refuses(tmp_path, document, data):
    holder, key = data.draw(st.sampled_from(list(places(document))))
    change = data.draw(st.sampled_from(["replace", "remove", "misspell"]))
    if change == "replace":
        holder[key] = copy.deepcopy(data.draw(values))
    elif change == "misspell" and isinstance(key, str):
        holder[key + "s"] = holder.pop(key)
    else:
        del holder[key]
    try:
        read(tmp_path, data.draw(spellings(document))[0])
    except KilnError as error:
        assert error.diagnostic.code in ("config", "old-edition")
        # These files break none of the few rules that the schema cannot express.
        assert not SCHEMA.is_valid(document)
    else:
        Build.open(tmp_path)
        SCHEMA.validate(document)


@settings(seeded, max_examples=300)
@given(st.data())
def test_damage_gives_a_project_or_a_message(tmp_path, data):
    content = (REPO / "tests/support/kernels/tiny/build.toml").read_text()
    bits = [*"[]{}=,.#\"'\\\n\r\0\u00a0", '"""', "'''", "[[kernel]]\n", "x=1979-05-27 07:32:00\n"]
    for _ in range(data.draw(st.integers(1, 3))):
        at = data.draw(st.integers(0, len(content)))
        rest = content[at + data.draw(st.sampled_from([0, 1, 20])) :]
        content = content[:at] + data.draw(st.sampled_from(bits)) + rest
    try:
        read(tmp_path, content)
    except KilnError as error:
        assert str(error).startswith(str(tmp_path / "build.toml"))
    else:
        Build.open(tmp_path)


@settings(seeded, max_examples=40)
@given(text | st.sampled_from(["No", "1.0", "a: b", "a\n---\nb: c", "{{ 1 }}", "Apache-2.0"]))
def test_the_licence_and_links_stay_text_in_the_card(noarch, licence):
    noarch.write("CARD.md", (REPO / "templates/init/common/CARD.md.in").read_text())
    urls = {"source": "https://example.org/><b"}
    card = render_card(replace(read_project(noarch.root), license=licence, urls=urls))
    header = yaml.safe_load(card.partition("\n---\n")[0])
    assert header == {"library_name": "kernels", "license": licence.lower()}
    assert "<https://example.org/%3E%3Cb>" in card


CODES = {
    Version(12, 6): "70 72 75 80 86 87 89 90 90a",
    Version(13, 0): "75 80 86 87 89 90 90a 100 100a 100f 103 103a 110 120 120a 120f 121 121a",
}
NAMES = "7.0 7.5 8.0 8.6 8.9 9.0 9.0a 10.0 10.0a 10.0f 10.3 10.3a 11.8 12.0 12.0a 12.0f 12.1"
archs = st.builds(
    lambda name, ptx: Arch.parse(name + ptx),
    st.sampled_from(NAMES.split()),
    st.sampled_from(["", "+PTX"]),
)
arch_lists = st.lists(archs, min_size=1, max_size=5)
DEVICES = [arch for arch in parse_arch_list(NAMES) if not arch.suffix]


def runs(built, gpu):
    """NVIDIA's rules, applied to the flags that nvcc gets."""
    major, minor = gpu.capability
    for flag in (flag for arch in built for flag in arch.gencode_flags()):
        kind, _, code = flag.rpartition("=")[2].partition("_")
        made_for = divmod(int(code.rstrip("af")), 10)
        if code.endswith("a"):
            fits = made_for == (major, minor)
        else:
            crosses_majors = kind == "compute" and not code.endswith("f")
            fits = made_for <= (major, minor) and (crosses_majors or made_for[0] == major)
        if fits:
            return True
    return False


def choose(declared, toolkit, gpus=(), flags=(), **variables):
    cuda = SimpleNamespace(version=toolkit, codes=frozenset(CODES[toolkit].split()))
    names = tuple(map(str, declared))
    section = Section("kernel.k", "cpp-cuda", cuda_capabilities=names, cuda_flags=flags)
    return section_archs(section, cuda, merged(gpus), read_settings(variables))


@seeded
@given(arch_lists, st.sampled_from([" ", ";", ", "]))
def test_a_list_means_the_same_in_any_order_and_loses_no_gpu(listed, separator):
    parsed = parse_arch_list(separator.join(map(str, listed)))
    assert parsed == parse_arch_list(show(reversed(listed))) == parse_arch_list(show(parsed))
    assert len({arch.code for arch in parsed}) == len(parsed)
    for gpu in DEVICES:
        assert runs(parsed, gpu) == runs(listed, gpu)
        assert runs(listed, gpu) == any(arch.runs_on(gpu.capability) for arch in listed)


@settings(seeded, max_examples=300)
@given(arch_lists, st.sampled_from(list(CODES)))
def test_a_release_serves_every_gpu_that_it_can_and_names_what_it_drops(declared, toolkit):
    compilable = [arch for arch in declared if arch.code in CODES[toolkit].split()]
    if not compilable:
        with pytest.raises(KilnError, match=rf"nvcc {toolkit}"):
            choose(declared, toolkit, KILN_RELEASE="1")
        return
    chosen, notes = choose(declared, toolkit, KILN_RELEASE="1")
    assert set(chosen) <= set(compilable)
    assert all(runs(chosen, gpu) == runs(compilable, gpu) for gpu in DEVICES)
    assert set(map(str, set(merged(declared)) - set(chosen))) <= set(" ".join(notes).split())


@settings(seeded, max_examples=300)
@given(arch_lists, st.sampled_from(list(CODES)), st.lists(st.sampled_from(DEVICES), min_size=1))
def test_a_development_build_serves_each_gpu_or_says_that_it_cannot(declared, toolkit, gpus):
    compilable = [arch for arch in declared if arch.code in CODES[toolkit].split()]
    assume(compilable)
    chosen, notes = choose(declared, toolkit, gpus)
    assert 0 < len(chosen) <= len(set(gpus))
    assert set(chosen) <= set(compilable)
    unserved = "".join(note.partition("nothing that runs on")[2].split(";")[0] for note in notes)
    for gpu in gpus:
        assert runs(chosen, gpu) == runs(compilable, gpu) == (str(gpu) not in unserved.split())


@seeded
@given(st.sampled_from(list(CODES)), st.lists(st.sampled_from(DEVICES[1:]), min_size=1))
def test_a_section_with_no_list_runs_on_every_local_gpu(toolkit, gpus):
    chosen, _ = choose([], toolkit, gpus)
    assert all(arch.code in CODES[toolkit].split() for arch in chosen)
    assert all(runs(chosen, gpu) for gpu in gpus)


def test_an_architecture_in_cuda_flags_is_pointed_out():
    chosen, (note,) = choose([], Version(13, 0), flags=("-arch=sm_80",), TORCH_CUDA_ARCH_LIST="9.0")
    assert show(chosen) == "9.0"
    assert "will not list what -arch=sm_80" in note
