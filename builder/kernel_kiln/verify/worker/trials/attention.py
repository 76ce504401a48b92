"""Keep misaligned inputs from PyTorch's own attention on a GPU.

It returns wrong values for them, or crashes, whichever kernel or reference calls it.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from torch import Tensor
from torch.utils._pytree import tree_map_only

from kernel_kiln.verify.worker.wrapping import wrapping

_OPERATORS = [f"_scaled_dot_product_{kind}_attention" for kind in ("cudnn", "efficient", "flash")]
_ALIGNMENT = 16


def aligned_attention(on_copy: Callable[[], None]) -> AbstractContextManager[None]:
    def aligned(tensor: Tensor) -> Tensor:
        if tensor.data_ptr() % _ALIGNMENT == 0:
            return tensor
        on_copy()
        return tensor.clone()

    def call(stock: Any, *arguments: Any, **options: Any) -> Any:
        return stock(*tree_map_only(Tensor, aligned, arguments), **options)

    return wrapping(_OPERATORS, "cuda", call)
