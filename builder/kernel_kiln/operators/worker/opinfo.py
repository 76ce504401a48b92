"""Take samples from PyTorch's own OpInfo tests."""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from itertools import chain, islice
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from kernel_kiln.operators.messages import OPINFO
from kernel_kiln.operators.user_process import schemas
from kernel_kiln.operators.user_process.aten_names import AtenName
from kernel_kiln.operators.worker.observer import Observer
from kernel_kiln.operators.worker.samples import Sample, call, snapshot, watching
from kernel_kiln.verify.worker.inputs import describe, tensors_of

_DEFAULT_DTYPES = (torch.float32, torch.int64, torch.complex64)
_MOST_SAMPLES = 256
_SAMPLES_TO_INDEX, _MOST_INDIRECT = 2, 4
_NUMBERS = ("number", "Optional[number]")
# The other overloads, each with one of its samples.
_Lenders = Iterable[tuple[AtenName, Sample]]


class _Entry(NamedTuple):
    info: Any
    function: Any
    with_backward: bool = False


class _Drawn(NamedTuple):
    arguments: list[Any]
    keywords: dict[str, Any]


class Samples(NamedTuple):
    of: defaultdict[AtenName, list[Sample]]
    # No PyTorch function called these, so they were given another overload's samples.
    borrowed: set[AtenName]


@lru_cache(maxsize=8)
def samples_of(operator: str, device: str, dtype: str, seed: int) -> Samples:
    """`dtype` may be OPINFO, for float32 or, where an operator lacks that, another."""
    found, overloads = Samples(defaultdict(list), set()), AtenName(operator).overloads()

    def see(overload: AtenName, sample: Sample) -> None:
        if len(found.of[overload]) < _MOST_SAMPLES:
            found.of[overload].append(snapshot(sample))

    with warnings.catch_warnings(action="ignore"):
        for sources in _sources(operator):
            for source in sources:
                drawn = list(_drawn(source, device, dtype, seed))
                if not source.with_backward:
                    drawn += _with_numbers(drawn)
                with watching(device, overloads, see):
                    _run(source, drawn)
            if found.of:
                break
        found.borrowed.update(each for each in overloads if each not in found.of)
        # `add.Scalar` borrows from `add.Tensor`, and then lends to `add.Scalar_out`.
        for overload in sorted(found.borrowed, key=lambda n: (schemas.destinations(n.op), n)):
            plain = [name for name in found.of if not schemas.destinations(name.op)] or found.of
            lenders = [(name, each) for name in plain for each in found.of[name]]
            for sample in _borrowed(overload, lenders, device):
                see(overload, sample)
    wanted = torch.float32 if dtype == OPINFO else getattr(torch, dtype)
    for overload, samples in found.of.items():
        found.of[overload] = _in_dtype(overload, samples, wanted, is_strict=dtype != OPINFO)
    return found


def _in_dtype(
    overload: AtenName, samples: list[Sample], wanted: torch.dtype, *, is_strict: bool
) -> list[Sample]:
    """Some of OpInfo's functions convert their inputs, as `softmax(x, dtype=float64)` does."""

    def floats(sample: Sample) -> set[torch.dtype]:
        read = {n: each for n, each in sample.items() if n not in schemas.destinations(overload.op)}
        return {each.dtype for each in tensors_of(read).values() if each.is_floating_point()}

    if not wanted.is_floating_point:
        return samples
    pure = [each for each in samples if floats(each) <= {wanted}]
    # Such as a norm of 16-bit inputs, whose statistics are always float32.
    mixed = [each for each in samples if wanted in floats(each)]
    return pure or mixed or ([] if is_strict else samples)


def _sources(operator: str) -> Iterator[list[_Entry]]:
    """The slower searches run only if the quicker ones find nothing."""
    named = _by_name()
    yield named.get(operator, [])
    # OpInfo knows `relu`, and not `relu_`.
    plain = named.get(operator[:-1], []) if operator.endswith("_") else []
    yield [each._replace(function=getattr(torch.ops.aten, operator)) for each in plain]
    # `_softmax_backward_data` is reached from `softmax`.
    parts = sorted((name for name in named if f"_{name}_" in f"_{operator}_"), key=len)
    yield [each._replace(with_backward=True) for name in parts[-1:] for each in named[name]]
    yield _callers().get(operator, [])[:_MOST_INDIRECT]


@cache
def _databases() -> tuple[list[Any], list[Any]]:
    """The entries of plain operators, and those of the `_foreach` ones that optimisers call."""
    from torch.testing._internal import common_methods_invocations as entries

    # That import forbids the context of flags, which references and implementations do.
    torch.backends.flags_frozen.__globals__["__allow_nonbracketed_mutation_flag"] = True
    kinds = ("unary", "binary", "pointwise", "reduce", "other")
    foreach = [info for kind in kinds for info in getattr(entries, f"foreach_{kind}_op_db")]
    return list(entries.op_db), foreach


@cache
def _by_name() -> Mapping[str, list[_Entry]]:
    named = defaultdict(list)
    for info in chain(*_databases()):
        for variant in (info, *info.aliases):
            short = variant.name.removeprefix("nn.functional.").replace(".", "_")
            named[short].append(_Entry(info, variant))
            if variant.inplace_variant:
                named[f"{short}_"].append(_Entry(info, variant.inplace_variant))
        for symbol in filter(None, (info.operator_variant, info.inplace_operator_variant)):
            named[f"__{symbol.__name__.strip('_')}__"].append(_Entry(info, symbol))
    return dict(named)


@cache
def _callers() -> Mapping[str, list[_Entry]]:
    """The entries that reach each operator. The CPU is used, since a GPU would compile many."""
    callers = defaultdict(list)
    for info in _databases()[0]:
        source = _Entry(info, info, with_backward=True)
        drawn = list(islice(_drawn(source, "cpu", OPINFO, 0), _SAMPLES_TO_INDEX))
        with Observer("cpu") as observer:
            _run(source, drawn)
        for operator in {overload.operator for overload in observer.calls}:
            callers[operator].append(source)
    return dict(callers)


def _drawn(source: _Entry, device: str, dtype: str, seed: int) -> Iterator[_Drawn]:
    info = source.info
    wanted = _DEFAULT_DTYPES if dtype == OPINFO else (getattr(torch, dtype),)
    if chosen := next((each for each in wanted if each in info.supported_dtypes(device)), None):
        with_grad = source.with_backward and chosen in info.supported_backward_dtypes(device)
        torch.manual_seed(seed)
        # Some entries need packages or hardware that may be absent.
        with suppress(Exception):
            for each in info.sample_inputs(device, chosen, requires_grad=with_grad, set_seed=False):
                yield _Drawn([each.input, *each.args], each.kwargs)


def _with_numbers(drawn: list[_Drawn]) -> list[_Drawn]:
    """OpInfo gives most operators only tensors, while real code is full of `x + 1` and `2 ** x`."""
    variants = []
    for arguments, keywords in drawn:
        places = [at for at, each in enumerate(arguments) if isinstance(each, Tensor)]
        if len(places) > 1:
            for chosen in dict.fromkeys([tuple(places[1:]), *((at,) for at in places)]):
                mixed = [_as_number(e) if at in chosen else e for at, e in enumerate(arguments)]
                variants.append(_Drawn(mixed, keywords))
    return variants


def _run(source: _Entry, drawn: Iterable[_Drawn]) -> None:
    for arguments, keywords in drawn:
        # Not every sample suits every variant: none that broadcasts can be done in place.
        with suppress(Exception), torch.enable_grad():
            result = source.function(*arguments, **keywords)
            ends = [e for e in tree_leaves(result) if isinstance(e, Tensor) and e.requires_grad]
            if source.with_backward and ends:
                torch.autograd.backward(ends, [torch.randn_like(end) for end in ends])


def _borrowed(overload: AtenName, lenders: _Lenders, device: str) -> list[Sample]:
    """Adapt the samples of other overloads. A real call gives each the dispatcher's form."""
    found: list[Sample] = []
    guesses = list(_guesses(overload, lenders, device))
    with watching(device, [overload], lambda _, sample: found.append(snapshot(sample))):
        for guess in guesses:
            _attempt(overload, guess)
    return found


def _as_number(value: Any) -> Any:
    """A tensor's first element."""
    is_dense = isinstance(value, Tensor) and value.layout == torch.strided
    return value.flatten()[0].item() if is_dense and value.numel() else value


def _guesses(overload: AtenName, lenders: _Lenders, device: str) -> Iterator[Sample]:
    destinations = schemas.destinations(overload.op)
    inputs = [each for each in overload.op._schema.arguments if not each.is_out]
    forms = set()
    for lender, original in lenders:
        arguments, keywords = schemas.unnamed(lender.op, snapshot(original))
        if len(arguments) > sum(not each.kwarg_only for each in inputs):
            continue
        # Keywords that it lacks are dropped: a factory's `out` overload takes no dtype.
        given = keywords | schemas.named(overload.op, arguments, {})
        if not all(each.name in given or each.has_default_value() for each in inputs):
            continue
        sample = {e.name: _converted(e, given[e.name], device) for e in inputs if e.name in given}
        # The lender's result would have the wrong shape, and not every kernel resizes `out`.
        is_changed = any(isinstance(given[n], Tensor) and sample[n] is not given[n] for n in sample)
        if (form := describe(sample)) in forms or (destinations and is_changed):
            continue
        forms.add(form)
        if destinations:
            outputs = tree_map_only(Tensor, torch.empty_like, _attempt(lender, snapshot(original)))
            outputs = outputs if isinstance(outputs, tuple) else (outputs,)
            sample |= zip(destinations, outputs, strict=False)
        yield sample


def _converted(argument: Any, value: Any, device: str) -> Any:
    if schemas.is_number_for_tensor(argument, value):
        return torch.tensor(value, device=device)
    return _as_number(value) if str(argument.type) in _NUMBERS else value


def _attempt(overload: AtenName, sample: Sample) -> Any:
    """None if PyTorch refuses the call, as it does many of these guesses."""
    try:
        return call(overload.op, sample)
    except Exception:
        return None
