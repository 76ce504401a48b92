"""Keep from PyTorch's fused attention on a GPU the inputs that it gets wrong.

It returns wrong values or crashes for misaligned ones, no tensor for empty ones, and NaN for some
infinities, whichever kernel or reference calls it.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_map_only

from kernel_kiln.verify.worker.trials.plan import Trial
from kernel_kiln.verify.worker.wrapping import Stock, wrapping

_OPERATORS = [f"_scaled_dot_product_{kind}_attention" for kind in ("cudnn", "efficient", "flash")]
_ALIGNMENT = 16


def sound_attention(trial: Trial, on_copy: Callable[[], None]) -> AbstractContextManager[Any]:
    """`on_copy` is called when a misaligned tensor is replaced."""
    if trial.special is not None or 0 in trial.sizes.values():
        return sdpa_kernel(SDPBackend.MATH)
    return _aligned_attention(on_copy) if trial.kind == "layouts" else nullcontext()


def _aligned_attention(on_copy: Callable[[], None]) -> AbstractContextManager[None]:
    def aligned(tensor: Tensor) -> Tensor:
        if tensor.data_ptr() % _ALIGNMENT == 0:
            return tensor
        on_copy()
        return tensor.clone()

    def call(stock: Stock, *arguments: Any, **options: Any) -> Any:
        return stock.call(*tree_map_only(Tensor, aligned, arguments), **options)

    return wrapping(_OPERATORS, "cuda", call)
