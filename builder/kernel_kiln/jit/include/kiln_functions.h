// Describes an extension's functions to binding.cpp, without pybind11, which takes longer to
// compile than most sources. This comes after the caller's macros, so every name has a prefix.
#pragma once
#include <ATen/core/Tensor.h>

#include <optional>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

// A source may have `#define int long long`, and this list must mean what it does in binding.cpp.
#undef bool
#undef int
#undef long
#undef unsigned
#undef float
#undef double
#undef string
#undef optional
#undef vector
#undef tuple
#undef Tensor
#undef Scalar
#undef ScalarType
#undef Device
#undef IntArrayRef

template <typename... KilnT>
struct KilnList {};

// The types that binding.cpp converts. A function with any other gets a binding of its own.
using KilnTypes = KilnList<
    void, at::Tensor, bool, int, long, long long, unsigned, unsigned long, float, double,
    std::string, at::Scalar, at::ScalarType, at::Device, at::IntArrayRef,
    std::optional<at::Tensor>, std::optional<int>, std::optional<long>, std::optional<float>,
    std::optional<double>, std::vector<at::Tensor>, std::vector<int>, std::vector<long>,
    std::vector<float>, std::vector<double>, std::tuple<at::Tensor, at::Tensor>,
    std::tuple<at::Tensor, at::Tensor, at::Tensor>,
    std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor>>;

// It has no padding between members, which a `#pragma pack` of the caller's would remove.
struct KilnFunction {
  const char* kiln_name;
  const char* kiln_docstring;
  void (*kiln_pointer)();
  // It gets that pointer and the arguments' addresses, and returns the result from `new`.
  void* (*kiln_call)(void (*)(), void**);
  // Places in KilnTypes: that of the result, and then those of the parameters.
  const int* kiln_types;
  unsigned kiln_arity;
  unsigned kiln_wraps_errors;
};

struct KilnModule;
void kiln_bind_functions(KilnModule*);
void kiln_add_function(KilnModule*, const KilnFunction&);
// As `py::arg`, for the function that is added next.
void kiln_name_parameter(KilnModule*, const char*);
void kiln_name_parameter(KilnModule*, const char*, int);
void kiln_name_parameter(KilnModule*, const char*, long);
void kiln_name_parameter(KilnModule*, const char*, double);
void kiln_name_parameter(KilnModule*, const char*, bool);
void kiln_name_parameter(KilnModule*, const char*, const char*);
void kiln_name_parameter(KilnModule*, const char*, decltype(nullptr));
// Nothing defines this. If the library imports it, Kiln builds again with pybind11 in the source.
extern "C" __attribute__((visibility("default"))) void kiln_needs_own_binding();

template <typename KilnT, typename... KilnKnown>
constexpr int kiln_place(KilnList<KilnKnown...>) {
  int kiln_index = 0;
  return ((std::is_same_v<KilnT, KilnKnown> || (++kiln_index, false)) || ...) ? kiln_index : -1;
}

template <typename KilnT>
constexpr int kiln_type = kiln_place<std::remove_const_t<KilnT>>(KilnTypes{});

template <typename KilnResult, typename... KilnArgs, std::size_t... KilnI>
void* kiln_apply(KilnResult (*kiln_f)(KilnArgs...), [[maybe_unused]] void** kiln_args,
                 std::index_sequence<KilnI...>) {
  if constexpr (std::is_void_v<KilnResult>) {
    kiln_f(static_cast<KilnArgs&&>(*static_cast<std::decay_t<KilnArgs>*>(kiln_args[KilnI]))...);
    return nullptr;
  } else {
    return new std::remove_const_t<KilnResult>(kiln_f(
        static_cast<KilnArgs&&>(*static_cast<std::decay_t<KilnArgs>*>(kiln_args[KilnI]))...));
  }
}

// KilnNamed is the number of parameters that were named.
template <unsigned KilnNamed, typename KilnResult, typename... KilnArgs>
void kiln_bind(KilnModule* kiln_module, const char* kiln_name, KilnResult (*kiln_f)(KilnArgs...),
               const char* kiln_docstring, bool kiln_wraps_errors) {
  if constexpr ((KilnNamed && KilnNamed != sizeof...(KilnArgs)) || kiln_type<KilnResult> < 0 ||
                ((kiln_type<std::remove_reference_t<KilnArgs>> < 0) || ...)) {
    kiln_needs_own_binding();
  } else {
    static constexpr int kiln_types[] = {kiln_type<KilnResult>,
                                         kiln_type<std::remove_reference_t<KilnArgs>>...};
    auto kiln_call = [](void (*kiln_pointer)(), void** kiln_args) {
      return kiln_apply(reinterpret_cast<KilnResult (*)(KilnArgs...)>(kiln_pointer), kiln_args,
                        std::index_sequence_for<KilnArgs...>{});
    };
    kiln_add_function(kiln_module,
                      {kiln_name, kiln_docstring, reinterpret_cast<void (*)()>(kiln_f), kiln_call,
                       kiln_types, sizeof...(KilnArgs), kiln_wraps_errors});
  }
}

// For a lambda or another object that can be called.
template <unsigned KilnNamed, typename KilnT>
void kiln_bind(KilnModule*, const char*, const KilnT&, const char*, bool) {
  kiln_needs_own_binding();
}
