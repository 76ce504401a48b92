"""Find the layers that `kernels.kernelize` would refuse, from what load_script.py saw of them.

Its one other rule needs the model: `forward` must take what the replaced one takes.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from kernel_kiln.audit.findings import Policy
from kernel_kiln.util import Diagnostic, some_of

_FLAGS = {"can_torch_compile", "has_backward"}


def layer_findings(answer: Mapping[str, Any], policy: Policy) -> Iterator[Diagnostic]:
    classes = answer.get("classes", {})
    reasons = {name: list(_reasons(layer)) for name, layer in classes.items()}
    has_flags = any(_FLAGS & {*layer["members"]} for layer in classes.values())
    # Many packages have a module `layers` of ordinary modules, which are not for kernelize.
    is_meant = has_flags or answer.get("is_exported") or not all(reasons.values())
    is_error = policy.strict or (policy.requires_layers and bool(is_meant))
    if classes and not answer["is_imported"]:
        if is_meant:
            text = "kernelize would find no layers, since the package does not import them"
            hint = "add `from . import layers`"
            yield Diagnostic("layers", text, is_error=is_error, hint=hint, place="__init__.py")
        else:
            return
    for name, found in reasons.items():
        if found:
            text = f"kernelize would refuse {name}, since it {', and '.join(found)}"
            hint = "keep only forward, has_backward and can_torch_compile in an nn.Module, "
            hint += "or leave the class out of `__all__` in layers"
            place = classes[name]["place"]
            yield Diagnostic("layers", text, is_error=is_error, hint=hint, place=place)


def _reasons(layer: Mapping[str, Any]) -> Iterator[str]:
    if not layer["is_module"]:
        yield "is not an nn.Module"
        return
    if layer["has_constructor"]:
        yield "has a constructor"
    if members := sorted({*layer["members"]} - _FLAGS - {"__copy__", "__deepcopy__"}):
        yield f"has {some_of(members)}, which nn.Module lacks"
    if not layer["has_forward"]:
        yield "has no forward"
