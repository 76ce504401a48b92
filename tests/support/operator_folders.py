"""Write folders of operators, and check them."""

import textwrap

from helpers import kiln
from traces import read_rows

COMMON = """
    _log_softmax _softmax _softmax_backward_data _to_copy __and__ __or__ abs acos acosh add add_
    addcdiv addcmul addmm addmv all amax amin any arange argmax argmin argsort asin asinh atan
    atan2 atanh avg_pool2d baddbmm bitwise_and bitwise_not bitwise_or bitwise_xor bmm cat ceil
    clamp clamp_ clamp_max clamp_min clone constant_pad_nd conv2d convolution copysign cos cosh
    cumprod cumsum diagonal digamma div div_ dot elu embedding eq erf erfc erfinv exp exp2 expand
    expm1 fill_ flip floor fmod frac full gather ge gelu gelu_backward gt hardsigmoid hardswish
    hardtanh hypot index index_add index_put_ index_select isinf isnan layer_norm le leaky_relu
    lerp lgamma linalg_vector_norm linear log log10 log1p log2 logaddexp logical_and logical_not
    logical_or logit logsumexp lt masked_fill matmul max max_pool2d_with_indices maximum mean min
    minimum mish mm mul mul_ mv nan_to_num native_batch_norm native_group_norm native_layer_norm
    ne neg nonzero permute pow prod randn_like reciprocal relu relu_ remainder repeat rms_norm
    roll round rsqrt rsub scaled_dot_product_attention scatter scatter_add select sigmoid sign
    silu sin sinh slice softplus sort split_with_sizes sqrt squeeze stack std sub sum t tan tanh
    threshold_backward topk transpose tril triu trunc unsqueeze var view where zeros_like
""".split()  # noqa: SIM905

# Each folder's function, and the status that it must get.
PLANTED = {
    "relu": ("def (x): return torch.relu(x)", "PASSED"),
    "abs": ("def (x): return x.abs() + 1e-3 * (x == x.max())", "INCORRECT_NUMERICAL"),
    # These two were swapped.
    "sigmoid": ("def (x): return x.tanh()", "INCORRECT_NUMERICAL"),
    "tanh": ("def (x): return x.sigmoid()", "INCORRECT_NUMERICAL"),
    "mul___Tensor": ("def (x, y): return x * y", "INCORRECT_NUMERICAL"),
    "uniform___default": ("def (x, *bounds): pass", "INCORRECT_NUMERICAL"),
    # It cannot take `x - 1`.
    "sub__Tensor": ("def (x, y): return x - y.contiguous()", "RUNTIME_ERROR"),
    "add___Tensor": ("def (x, y): x += y", "PASSED"),
    "neg__default": ("def (x): return x.neg_().clone()", "ALTERED_INPUT"),
    "clone__default": ("def (x): return x", "INCORRECT_ALIASING"),
    "exp__default": ("def (x): return torch.empty_like(x)", "INCORRECT_NUMERICAL"),
    "sin__out": ("def (x, *, out): return out", "INCORRECT_NUMERICAL"),
    "cos__default": ("def (x): return x.cos().double()", "INCORRECT_DTYPE"),
    "log__default": ("def (x): import os; os.abort()", "RUNTIME_ERROR"),
    "sqrt": ("def (x) oops", "COMPILE_ERROR"),
    "view__dtype": ("def (x, dtype): return x.view(dtype)", "NO_SAMPLES"),
    "randn_like__default": ("def (x): return torch.randn_like(x)", "PASSED"),
}


class Backend:
    def __init__(self, root, **variables):
        self.root = root
        self.variables = {"XDG_CACHE_HOME": root.parent / "cache"} | variables

    def implement(self, folder, source, version="v1"):
        """`def (` stands for the function that the folder must have."""
        source = textwrap.dedent(source).replace("def (", f"def {folder}_kernel_impl(")
        path = self.root / folder / f"{folder}_implementation_{version}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"import torch\n{source}\n")
        return self

    def plant(self):
        for folder, (source, _) in PLANTED.items():
            self.implement(folder, source)
        return self

    def kiln(self, command, *flags, **options):
        return kiln("ops", command, self.root, *flags, **(self.variables | options))

    def check(self, *flags, **options):
        """The rows, and the coverage."""
        self.report = self.root.parent / "report.jsonl"
        self.output = self.kiln("check", f"--report={self.report}", *flags, **options)
        *rows, coverage = read_rows(self.report)
        return rows, coverage

    def files(self):
        return {path: path.read_bytes() for path in self.root.rglob("*") if path.is_file()}


def statuses(rows):
    return {(row["solution"], row["status"]) for row in rows}


def planted_statuses():
    return {(folder, status) for folder, (_, status) in PLANTED.items()}
