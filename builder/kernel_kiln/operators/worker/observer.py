"""Count the ATen calls that reach a device's kernels."""

from collections import Counter
from typing import Any

from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from kernel_kiln.operators.user_process.aten_names import AtenName, name_of


class Observer(TorchDispatchMode):
    """For a composite operator it counts the parts, unless the operator itself is served."""

    supports_higher_order_operators = True

    def __init__(self, device: str) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._device = device
        self.calls = Counter[AtenName]()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        tensors = (leaf for leaf in tree_leaves((args, kwargs, result)) if isinstance(leaf, Tensor))
        if func.namespace == "aten" and any(each.device.type == self._device for each in tensors):
            self.calls[name_of(func.name())] += 1
        return result
