"""Names, layouts and routing, in this process."""

import threading

import pytest
import torch
from torch.nn import functional

from kernel_kiln import ops
from kernel_kiln.operators.user_process.aten_names import AtenName, by_folder, name_of, read_name
from operator_folders import COMMON, Backend
from traces import refused

X = torch.tensor([[-1.0, 2.0, 0.5], [3.0, -4.0, 1.5]])
SEVENS = "def (x): return torch.full_like(x, 7)"


@pytest.fixture
def backend(tmp_path):
    return Backend(tmp_path / "backend")


def routed(backend, **options):
    return ops.routed(backend.root, device="cpu", **options)


def refusal(backend, **options):
    with refused("bad-operator") as raised, routed(backend, **options):
        pass
    return raised.value.diagnostic


def is_all(tensor, value):
    return tensor.unique().tolist() == [value]


def test_every_overload_round_trips_through_its_folder():
    schemas = [each for each in torch._C._jit_get_all_schemas() if each.name.startswith("aten::")]
    overloads = {name_of(f"{each.name}.{each.overload_name}") for each in schemas}
    names = overloads | {AtenName(each.operator) for each in overloads}
    assert len(overloads) > 3000
    assert len({name.folder for name in names}) == len(names)
    for name in names:
        assert by_folder()[name.folder] == name
        if name.overloads():
            assert read_name(name.folder) == read_name(str(name)) == name


@pytest.mark.parametrize(
    ("text", "name", "folder"),
    [
        ("add_.Tensor", "add_.Tensor", "add___Tensor"),
        ("__and__.Tensor", "__and__.Tensor", "__and____Tensor"),
        ("__iand__", "__iand__", "__iand__"),
        ("_softmax__default", "_softmax.default", "_softmax__default"),
        ("aten::relu", "relu", "relu"),
        ("torch.ops.aten.add.out", "add.out", "add__out"),
        ("add_out", "add.out", "add__out"),
        ("add_scalar", "add.Scalar", "add__Scalar"),
        ("relu_inplace", "relu_", "relu_"),
    ],
)
def test_spellings(text, name, folder):
    assert (str(read_name(text)), read_name(text).folder) == (name, folder)


def test_an_operators_folder_serves_its_overloads(backend):
    backend.implement("add", "def (x, y): return torch.full_like(x, 7)")
    with routed(backend) as routing:
        results = [X + X, X + 1, torch.ops.aten.add.Scalar(X, 1)]
        torch.add(X, X, out=(out := torch.empty(0)))
        in_place = X.clone().add_(1)
    assert all(is_all(each, 7) for each in (*results, out))
    assert out.shape == X.shape
    assert torch.equal(in_place, X + 1)
    assert routing.calls == {"add": 4}
    assert routing.served["add.Tensor"] == "add"


def test_an_overloads_own_folder_wins(backend):
    backend.implement("add", "def (x, y): return torch.full_like(x, 7)")
    backend.implement("add__Tensor", "def (x, y): return torch.full_like(x, 8)")
    backend.implement("add_out", "def (x, y, *, out): out.fill_(9)")
    with routed(backend):
        results = (
            torch.ops.aten.add.Scalar(X, 1),
            X + X,
            torch.add(X, X, out=torch.empty_like(X)),
        )
    assert all(map(is_all, results, (7, 8, 9)))


def test_overloads_that_the_function_does_not_fit_stay_with_pytorch(backend):
    with routed(backend.implement("max", "def (x): return torch.tensor(7.0)")) as routing:
        assert X.max() == 7
        assert X.max(1).values.tolist() == [2, 3]
    assert "max.dim" not in routing.served


@pytest.mark.filterwarnings("ignore:no call on")
@pytest.mark.parametrize("watermark", [False, True])
def test_an_overload_that_python_cannot_serve_on_cuda_stays_with_pytorch(backend, watermark):
    if watermark:
        (backend.root / "pow").mkdir(parents=True)
    else:
        backend.implement("pow", "def (base, exponent): return torch.pow(base, exponent)")
    served = {}
    for device in ("cpu", "cuda"):
        with ops.routed(backend.root, device=device, watermark=watermark) as routing:
            served[device] = routing.served.keys()
    assert served["cpu"] - served["cuda"] == {"pow.Tensor_Tensor_out"}


def test_dunder_and_in_place_folders(backend):
    backend.implement("__and____Tensor", "def (x, y): return x | y")
    backend.implement("mul___Tensor", "def (x, y): x.fill_(7)")
    x = X.clone()
    with routed(backend):
        assert torch.tensor(1) & torch.tensor(2) == 3
        assert x.mul_(X) is x
    assert is_all(x, 7)


def test_the_first_file_in_string_order_is_loaded_and_the_rest_ignored(backend):
    backend.implement("relu", SEVENS, "v10").implement("relu", "raise SystemExit", "v2")
    for name in ("notes.txt", "setup.py", ".git/config", "__pycache__/x.pyc", "sin/README.md"):
        (backend.root / name).parent.mkdir(exist_ok=True)
        (backend.root / name).write_text("(")
    before = backend.files()
    with routed(backend) as routing:
        assert is_all(X.relu(), 7)
    assert set(routing.served.values()) == {"relu"}
    assert backend.files() == before


def test_an_edit_is_seen_by_the_next_routing(backend):
    for value in (7, 8):
        with routed(backend.implement("relu", SEVENS.replace("7", str(value)))):
            assert is_all(X.relu(), value)


def test_only_listed_operators_are_routed(backend):
    with routed(backend.implement("relu", SEVENS).implement("neg", SEVENS), operators=["neg"]):
        assert is_all(-X, 7)
        assert X.relu().min() == 0


def test_what_an_implementation_calls_goes_to_pytorch(backend):
    backend.implement("relu", "def (x): return -x.relu()").implement("neg", SEVENS)
    with routed(backend) as routing:
        assert X.relu().min() == -3
    assert routing.calls == {"relu": 1}


def test_other_threads_are_routed(backend):
    results = []
    with routed(backend.implement("relu", SEVENS)):
        thread = threading.Thread(target=lambda: results.append(X.relu()))
        thread.start()
        thread.join()
    assert is_all(results[0], 7)


def test_pytorch_is_restored_after_an_exception(backend):
    backend.implement("linear", "def (x, weight): raise ValueError('mine')")
    before = torch._C._dispatch_dump_table("aten::linear")
    with pytest.raises(ValueError, match="mine"), routed(backend):
        functional.linear(X, X)
    assert torch._C._dispatch_dump_table("aten::linear") == before
    assert torch.equal(functional.linear(X, X), X @ X.T)
    with routed(backend.implement("relu", SEVENS)):
        assert is_all(X.relu(), 7)


def test_layers_may_end_in_any_order(backend, tmp_path):
    other = Backend(tmp_path / "other").implement("relu", SEVENS.replace("7", "8"))
    ops.enable(backend.implement("relu", SEVENS).implement("neg", SEVENS).root, device="cpu")
    try:
        with routed(other):
            assert is_all(X.relu(), 8)
            assert is_all(-X, 7)
            ops.disable()
            assert is_all(X.relu(), 8)
            assert (-X).max() == 4
    finally:
        ops.disable()
    assert X.relu().max() == 3


def test_a_routing_that_nothing_reached_warns(backend):
    backend.implement("relu", SEVENS)
    with pytest.warns(match="no call on cuda reached"), ops.routed(backend.root, device="cuda"):
        assert X.relu().max() == 3


def test_all_problems_come_in_one_report(backend):
    for folder in ("rellu", "add__Tensr", "add__int", "neg__out", "neg_out", "tanh"):
        backend.implement(folder, SEVENS)
    backend.implement("sin", "import absent").implement("cos", "def sin_kernel_impl(x): pass")
    backend.implement("mm", SEVENS).implement("tan", "from . import helper")
    (backend.root / "tanh").rename(backend.root / "sigmoid")
    (backend.root / "exp").mkdir()
    problems = refusal(backend, operators=["exp", "sinn", "sin", "cos", "mm", "tan"]).details
    expected = [
        ("'rellu'", "relu?"),
        ("'add__Tensr'", "Scalar, "),
        ("'add__int'", "TorchScript"),
        ("neg__out/", "neg_out/", "neg.out"),
        ("sigmoid/", "tanh_implementation_v1.py"),
        ("'sinn'",),
        ("exp/exp_implementation_v1.py",),
        ("sin/sin_implementation_v1.py:2: ModuleNotFoundError",),
        ("tan/tan_implementation_v1.py:2: ImportError",),
        ("cos_kernel_impl", "sin_kernel_impl"),
        ("mm_kernel_impl", "lacks mat2"),
    ]
    assert len(problems) == len(expected)
    for facts in expected:
        assert sum(all(fact in problem for fact in facts) for problem in problems) == 1, facts


def test_a_missing_or_empty_root_and_a_wrong_device_are_refused(backend):
    assert "not a folder" in refusal(backend).message
    (backend.root / "relu").mkdir(parents=True)
    assert "no implementation" in refusal(backend).message
    with refused("bad-operator", f"name {backend.root},"):
        ops.enable(backend.implement("relu", "def (x): return x").root / "relu")
    with refused("usage", "cuda:1"):
        ops.enable(backend.root, device="cuda:1")


def test_a_lacking_trailing_argument_allows_only_its_default(backend):
    backend.implement("add", "def (x, y): return x + y").implement("gelu", SEVENS)
    with routed(backend):
        assert torch.add(X, X, alpha=1).max() == 6
        assert is_all(functional.gelu(X, approximate="none"), 7)
        with refused("bad-operator", r"alpha=2.*add_kernel_impl"):
            torch.add(X, X, alpha=2)
        with refused("bad-operator", r"'tanh'.*gelu_implementation_v1\.py"):
            functional.gelu(X, approximate="tanh")


def test_a_factory_need_not_take_what_pytorch_spells_out(backend):
    backend.implement("zeros_like", SEVENS).implement("arange", "def (end): return torch.ones(end)")
    with routed(backend):
        assert is_all(torch.zeros_like(X), 7)
        assert is_all(torch.arange(3), 1)
        with refused("bad-operator", r"dtype=torch\.int8"):
            torch.zeros_like(X, dtype=torch.int8)


def test_the_schemas_default_replaces_the_functions(backend):
    with routed(backend.implement("leaky_relu", "def (x, slope=5): return x * slope")):
        result = functional.leaky_relu(X)
    assert torch.equal(result, X * 0.01)


def test_a_python_number_keeps_its_weak_dtype(backend):
    with routed(backend.implement("mul", "def (x, y): return x * y")) as routing:
        assert (torch.tensor(2, dtype=torch.float16) * 1.5).dtype == torch.float16
    assert routing.calls == {"mul": 1}


@pytest.mark.parametrize(
    ("folder", "result", "call"),
    [
        ("relu", "None", lambda: X.relu()),
        ("split_with_sizes", "None", lambda: X.split([1, 1])),
        ("sort", "x", lambda: X.sort()),
    ],
)
def test_a_result_against_the_schema_names_the_file(backend, folder, result, call):
    backend.implement(folder, f"def (x, *rest): return {result}")
    with routed(backend), refused("bad-operator", f"{folder}_implementation_v1"):
        call()


def test_watermarks_are_distinct_even_in_bfloat16(backend):
    for operator in COMMON:
        for overload in AtenName(operator).overloads():
            (backend.root / overload.folder).mkdir(parents=True)
    x = X.bfloat16()
    with routed(backend, watermark=True) as routing:
        result = x.tanh()
    values = list(routing.watermarks.values())
    assert len(set(values)) == len(values) > 400
    assert torch.tensor(values).bfloat16().tolist() == values
    assert is_all(result, routing.watermarks["tanh__default"])


def test_a_watermark_spares_a_views_base_and_unimplemented_operators(backend):
    backend.implement("t", "def (x): raise ValueError")
    (backend.root / "relu").mkdir()
    x = X.clone()
    with routed(backend, watermark=True) as routing:
        assert is_all(x.t(), routing.watermarks["t"])
        assert x.relu().max() == 3
    assert torch.equal(x, X)


def test_a_plain_operator_keeps_pytorchs_gradient(backend):
    x = X.clone().requires_grad_()
    with routed(backend.implement("sin", SEVENS)):
        (result := x.sin()).sum().backward()
    assert is_all(result, 7)
    assert torch.equal(x.grad, X.cos())


def test_a_composite_operator_gives_its_values_and_pytorchs_gradient(backend):
    weight = X.clone().requires_grad_()
    with routed(backend.implement("linear", "def (x, weight): return x.new_full((2, 2), 7)")):
        (result := functional.linear(X, weight)).relu_().sum().backward()
    assert is_all(result, 7)
    assert torch.equal(weight.grad, X.sum(0).expand(2, 3))


def test_a_composite_operator_has_forward_and_second_gradients(backend):
    backend.implement("linear", "def (x, weight): return x.detach() @ weight.detach().T")
    inputs = [X.double().requires_grad_() for _ in range(2)]
    with routed(backend) as routing:
        assert torch.autograd.gradcheck(functional.linear, inputs, check_forward_ad=True)
        assert torch.autograd.gradgradcheck(functional.linear, inputs)
    assert routing.calls["linear"]


def test_training_updates_running_statistics_once(backend):
    ours, theirs = torch.nn.BatchNorm1d(3), torch.nn.BatchNorm1d(3)
    theirs(X)[0].sum().backward()
    with routed(backend.implement("batch_norm", "def (*given): return torch.batch_norm(*given)")):
        ours(X)[0].sum().backward()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    torch.testing.assert_close(ours.weight.grad, theirs.weight.grad)


@pytest.mark.parametrize(
    ("folder", "call", "cause"),
    [
        ("dropout", lambda x: functional.dropout(x), "random"),
        ("flatten", lambda x: x.flatten(), "view"),
    ],
)
def test_a_composite_operator_with_no_safe_gradient_says_so(backend, folder, call, cause):
    x = X.clone().requires_grad_()
    with routed(backend.implement(folder, "def (x, *rest): return torch.full_like(x, 7)")):
        with refused("no-gradient", cause):
            call(x)
        with torch.no_grad():
            assert is_all(call(x), 7)
