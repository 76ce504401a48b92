"""What Kiln knows of Torch's headers: their parts, and what a source that needs one would say."""

import re

PYTHON_UMBRELLAS = ("torch/extension.h", "torch/python.h")
UMBRELLAS = (
    *("torch/all.h", "torch/torch.h", "torch/types.h", "torch/script.h", "ATen/ATen.h"),
    *PYTHON_UMBRELLAS,
)
# Other headers of the C++ front end count on the umbrellas being whole.
UNSUPPORTED = re.compile(
    r"""(?x) torch/ (?! (all|torch|types|script|extension|python|library|cuda|version)\.h
                      | headeronly/ | csrc/utils/pybind\.h ) .*"""
)

ALWAYS = ("ATen/core/Tensor.h", "ATen/core/Formatting.h", "c10/core/DeviceGuard.h")
_TENSOR_LISTS = r"TensorList|<\s*[\w:]*Tensor\s*>"
_TORCH_UTILS = r"\btorch\s*::\s*(NoGradGuard|AutoGradMode|manual_seed|[gs]et_num_\w+)"
ATEN_PARTS = {
    "ATen/Context.h": r"globalContext|\bContext\b|manual_seed|Hooks\b|Generator"
    rf"|\bhas([A-Z][A-Z]|Cu|OpenMP|Kleidi|Eigen)|\bat\s*::\s*has[A-Z]|{_TORCH_UTILS}",
    "ATen/Device.h": r"\bDevice",
    "kiln/device_of.h": r"\bdevice_of\b",
    "ATen/DeviceGuard.h": rf"(?s)\A(?=.*\bdevice_of\b).*({_TENSOR_LISTS})",
    "ATen/DimVector.h": r"DimVector",
    "ATen/Dispatch.h": r"\bAT_(DISPATCH|PRIVATE)",
    "ATen/ExpandUtils.h": r"\b(infer_size|expand_(in|out)place|sum_to|is_expandable_to)",
    "ATen/ScalarOps.h": r"scalar_to_tensor|wrapped_scalar",
    # Tensor::index has overloads that only these types can choose between.
    "ATen/TensorIndexing.h": r"\bindexing\b|\bindex(_put_)?\s*\(",
    "ATen/TensorUtils.h": r"TensorArg|TensorGeometry|CheckedFrom|\bcheck[A-Z]|\bdetail::empty",
    "ATen/core/Reduction.h": r"\bReduction\b",
    "ATen/core/ivalue.h": r"IValue|\bList\s*<|\bDict\s*<|ListRef|CustomClassHolder",
    "c10/core/InferenceMode.h": r"InferenceMode",
    "c10/util/irange.h": r"\birange\b",
}
TORCH_PARTS = {
    "torch/library.h": r"TORCH_LIBRARY|\b(Library|CppFunction|schema|dispatch)\b",
    "c10/util/Logging.h": r"\b(V?LOG(_IF)?|CHECK|TORCH_D?CHECK_(EQ|NE|[LG][ET]|NOTNULL))\s*\(",
    "ATen/Parallel.h": r"\bat\s*::\s*(parallel_(for|reduce)|get_num_threads|get_thread_num)\b",
    "torch/cuda.h": r"\btorch\s*::\s*cuda\b",
    "torch/utils.h": _TORCH_UTILS,
}
# Besides the ops, the names in `torch::` that the parts above declare or that come from `at::`.
# A header that is left out may declare any other name, and so hide the one in `at::`.
TORCH_NAMES = re.compile(
    r"Tensor(List|Options|Accessor)?|(Optional)?(Int)?ArrayRef|Scalar(Type)?|Dtype|Layout"
    r"|Device(Type|Index|Guard)?|OptionalDeviceGuard|MemoryFormat|Half|BFloat16|Float8_\w+"
    r"|Generator|IValue|List|Dict|PackedTensorAccessor(32|64)|(Restrict|Default)PtrTraits"
    r"|optional|nullopt|dtype|device|device_of|layout|requires_grad|elementSize|indexing"
    r"|Library|CppFunction|schema|dispatch|cuda|NoGradGuard|AutoGradMode|InferenceMode"
    r"|manual_seed|[gs]et_num_threads|k[A-Z]\w*|wrap_pybind_function(_no_gil)?"
)
# An extension gets all of these, or of the factories none, so that most have the same headers and
# share a precompiled one. Code that calls C's function or its own is taken to call such an op.
USUAL_FACTORIES = {
    f"{name}{like}" for name in ("empty", "zeros", "ones", "full") for like in ("", "_like")
}
USUAL_OPS = {"abs", "ceil", "exp", "floor", "log", "max", "min", "pow", "rsqrt", "sqrt", "tanh"}
# What an op's header includes although its functions do not need it.
HEAVY_IN_OPS = r"ATen/(?:Context|DeviceGuard|TensorUtils|TracerMode)\.h"
# These include ATen/Context.h and use nothing of it.
LEND_CONTEXT = ("ATen/cuda/CUDAContext.h", "ATen/cuda/Exceptions.h")
# And these do not count on that.
SELF_CONTAINED = re.compile(
    r"(?!ATen/|torch/).*|torch/library\.h|ATen/(cuda/CUDAContext|Dispatch|Parallel|core/Tensor)\.h"
    r"|torch/csrc/utils/pybind\.h|ATen/(AccumulateType|OpMathType)\.h|ATen/native/(TensorIterator\.h|cuda/Loops\.cuh)"
)
