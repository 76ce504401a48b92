#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <torch/library.h>

#include "kernels.h"
#include "registration.h"

enum class Views { kCopied, kRefused, kIgnored };

static at::Tensor dense(const at::Tensor& x, Views views) {
  TORCH_CHECK(views != Views::kRefused || x.is_contiguous(), "x must be contiguous");
  return views == Views::kCopied ? x.contiguous() : x;
}

template <Relu how, Views views = Views::kCopied>
at::Tensor relu_op(const at::Tensor& given) {
  at::Tensor x = dense(given, views), out = at::empty(x.sizes(), x.options());
  relu(out.data_ptr<float>(), x.data_ptr<float>(), x.numel(), how);
  return out;
}

template <Softmax how, Views views = Views::kCopied>
at::Tensor softmax_op(const at::Tensor& given) {
  at::Tensor x = dense(given, views), out = at::empty(x.sizes(), x.options());
  softmax(out.data_ptr<float>(), x.data_ptr<float>(), x.size(0), x.size(1), how);
  return out;
}

at::Tensor static_output(const at::Tensor& x) {
  static auto* out = new at::Tensor(at::empty({0}, x.options()));
  return out->resize_(x.sizes()).copy_(relu_op<Relu::kRight>(x));
}

TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, ops) {
  ops.def("right_relu", &relu_op<Relu::kRight>);
  ops.def("right_relu_refuses_views", &relu_op<Relu::kRight, Views::kRefused>);
  ops.def("wrong_relu_ignores_strides", &relu_op<Relu::kRight, Views::kIgnored>);
  ops.def("wrong_relu_loses_nan", &relu_op<Relu::kLosesNan>);
  ops.def("wrong_relu_one_block", &relu_op<Relu::kOneBlock>);
  ops.def("wrong_relu_has_no_tail_check", &relu_op<Relu::kNoTailCheck>);
  ops.def("wrong_relu_on_the_default_stream", &relu_op<Relu::kDefaultStream>);
  ops.def("wrong_relu_has_a_static_output", &static_output);
  ops.def("right_softmax", &softmax_op<Softmax::kRight>);
  ops.def("right_softmax_refuses_views", &softmax_op<Softmax::kRight, Views::kRefused>);
  ops.def("wrong_softmax_has_no_maximum", &softmax_op<Softmax::kNoMaximum>);
  ops.def("wrong_softmax_maximum_from_zero", &softmax_op<Softmax::kMaximumFromZero>);
  ops.def("wrong_softmax_one_block", &softmax_op<Softmax::kOneBlock>);
}

REGISTER_EXTENSION(TORCH_EXTENSION_NAME)
