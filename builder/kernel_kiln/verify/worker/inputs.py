"""The arguments of a call, by name. A value may be a list that holds tensors."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from kernel_kiln.verify.user_process.outputs import dtype_name

Inputs = Mapping[str, Any]


def tensors_of(values: Inputs) -> dict[str, Tensor]:
    """Those of a list are called `name[0]`, `name[1]` and so on."""
    tensors = {}
    for name, value in values.items():
        for index, leaf in enumerate(tree_leaves(value)):
            if isinstance(leaf, Tensor):
                tensors[f"{name}[{index}]" if isinstance(value, list | tuple) else name] = leaf
    return tensors


def changed(inputs: Inputs, change: Callable[[str, Tensor], Tensor]) -> dict[str, Any]:
    """`change` gets each tensor with its name. One that is passed twice stays one tensor."""
    new: dict[int, Tensor] = {}
    for name, tensor in tensors_of(inputs).items():
        if id(tensor) not in new:
            new[id(tensor)] = change(name, tensor)
    result: dict[str, Any] = tree_map_only(Tensor, lambda tensor: new[id(tensor)], dict(inputs))
    return result


def has_full_floats(tensor: Tensor) -> bool:
    """Torch has little arithmetic for floats of 8 bits or fewer."""
    return tensor.is_floating_point() and tensor.element_size() > 1


def describe(inputs: Inputs) -> str:
    def brief(value: Any) -> str:
        if isinstance(value, Tensor):
            strided = "" if value.is_contiguous() else f" with strides {list(value.stride())}"
            return f"{dtype_name(value)}{list(value.shape)}{strided}"
        is_list = isinstance(value, list | tuple)
        return f"[{', '.join(map(brief, value))}]" if is_list else repr(value)

    return ", ".join(f"{name}={brief(value)}" for name, value in inputs.items())
