"""Run a reference in a higher or a lower precision than it was written for."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

_NARROW = (torch.float16, torch.bfloat16, torch.float32)


class EagerMode(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Or Torch would spend seconds on importing its compiler, only to turn it off."""
        return False


def widened(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.double() if value.dtype in _NARROW else value
    return torch.float64 if isinstance(value, torch.dtype) and value in _NARROW else value


class InFloat64(EagerMode):
    """Every step is in float64, even after a `.float()`. The inputs must be so already."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.ops.aten.view.dtype:
            raise TypeError("a float's bits depend on its precision")
        if func.is_view or func._schema.is_mutable:
            return func(*args, **(kwargs or {}))
        args, kwargs = tree_map(widened, (args, kwargs or {}))
        return tree_map_only(Tensor, widened, func(*args, **kwargs))


class Rounding(EagerMode):
    """Rounds to the digits of a 16-bit `dtype` each result that stems from a tensor of that type.

    Other results, such as the angles of a rotary embedding, stay exact. Nothing overflows.
    """

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self._dtype = dtype
        self._steps = 2 ** (1 - round(math.log2(torch.finfo(dtype).eps)))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        given = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        if not func.is_view and any(map(self._stems_from_dtype, given)):
            for tensor in tree_leaves(result):
                if isinstance(tensor, Tensor) and tensor.dtype in (torch.float32, torch.float64):
                    self._round(tensor)
        return result

    def _stems_from_dtype(self, tensor: Tensor) -> bool:
        return tensor.dtype == self._dtype or hasattr(tensor.untyped_storage(), "_kiln_rounded")

    def _round(self, tensor: Tensor) -> None:
        mantissa, exponent = torch.frexp(tensor)
        rounded = torch.ldexp((mantissa * self._steps).round() / self._steps, exponent)
        # Through `data`, so that autograd does not count it as a write.
        tensor.data.copy_(torch.where(rounded.isfinite(), rounded, tensor))
        tensor.untyped_storage()._kiln_rounded = True  # type: ignore[attr-defined]


class OtherTies(EagerMode):
    """Breaks ties from the other end, in the operators that do not promise an index."""

    _OPERATORS = ("kthvalue", "median", "mode", "nanmedian", "sort", "topk")

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, schema = kwargs or {}, func._schema
        names = [argument.name for argument in schema.arguments]
        is_open = func.overloadpacket.__name__ in self._OPERATORS and not kwargs.get("stable")
        if not (is_open and "dim" in names and args[0].dim()):
            return func(*args, **kwargs)
        dim = (dict(zip(names, args, strict=False)) | kwargs).get("dim", -1)
        values, indices = func(args[0].flip(dim), *args[1:], **kwargs)
        return values, indices.neg_().add_(args[0].shape[dim] - 1)
