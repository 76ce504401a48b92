// The pybind11 module of an extension, for any functions that kiln_functions.h can describe. It is
// compiled once. pybind11 itself converts the arguments, and words the docstrings and the errors.

// A source that starts with its includes would have them precompiled, and this is never edited.
struct KilnModule;

#include <kiln_functions.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/pybind.h>

#include <memory>

namespace py = pybind11;

struct KilnModule {
  py::module_& scope;
  // Of the function that is added next, with a null for each that has no default.
  std::vector<std::pair<const char*, py::object>> parameters;
};

namespace {
using py::detail::make_caster;

// A value may point into its caster, so both last until the call ends.
struct Argument {
  virtual ~Argument() = default;
  // The value's address, or null if the object has another type.
  virtual void* load(py::handle object, bool may_convert) = 0;
};

template <typename T>
struct ArgumentOf final : Argument {
  void* load(py::handle object, bool may_convert) override {
    if (!caster.load(object, may_convert)) {
      return nullptr;
    }
    return &value.emplace(py::detail::cast_op<T>(std::move(caster)));
  }
  make_caster<T> caster;
  std::optional<T> value;
};

struct Type {
  // As signatures show it, for a parameter and for a result.
  const char* parameter;
  const char* result;
  Argument* (*new_argument)();
  py::handle (*to_python)(void* result, py::handle parent);
};

template <typename T>
Type describe() {
  static constexpr auto parameter = py::detail::argument_loader<T>::arg_names;
  static constexpr auto result = make_caster<T>::name;
  static_assert(result.types().size() == 1, "a signature cannot name a registered class");
  auto to_python = [](void* value, py::handle parent) -> py::handle {
    std::unique_ptr<T> owned(static_cast<T*>(value));
    return make_caster<T>::cast(std::move(*owned), py::return_value_policy::move, parent);
  };
  return {parameter.text, result.text, []() -> Argument* { return new ArgumentOf<T>; }, to_python};
}

template <>
Type describe<void>() {
  return {"", "None", nullptr, [](void*, py::handle) { return py::none().release(); }};
}

template <typename... T>
const Type& type_at(int place, KilnList<T...>) {
  static const Type types[] = {describe<T>()...};
  return types[place];
}

const Type& type_of(const KilnFunction& function, unsigned index) {
  return type_at(function.kiln_types[index], KilnTypes{});
}

void* invoke(const KilnFunction* function, void** values) {
  return function->kiln_call(function->kiln_pointer, values);
}

py::handle dispatch(py::detail::function_call& call) {
  const auto* function = static_cast<const KilnFunction*>(call.func.data[0]);
  std::vector<std::unique_ptr<Argument>> arguments(function->kiln_arity);
  std::vector<void*> values(function->kiln_arity);
  for (unsigned i = 0; i < function->kiln_arity; ++i) {
    arguments[i].reset(type_of(*function, i + 1).new_argument());
    values[i] = arguments[i]->load(call.args[i], call.args_convert[i]);
    if (!values[i]) {
      return PYBIND11_TRY_NEXT_OVERLOAD;
    }
  }
  void* result = function->kiln_wraps_errors
                     ? torch::wrap_pybind_function(invoke)(function, values.data())
                     : invoke(function, values.data());
  return type_of(*function, 0).to_python(result, call.parent);
}

// What `m.def` makes, from a description in place of template arguments.
struct Function : py::cpp_function {
  Function(const KilnModule& module, const KilnFunction& function) {
    py::module_& scope = module.scope;
    auto record = make_function_record();
    record->data[0] = new KilnFunction(function);
    record->free_data = [](py::detail::function_record* freed) {
      delete static_cast<KilnFunction*>(freed->data[0]);
    };
    record->impl = dispatch;
    record->nargs_pos = static_cast<std::uint16_t>(function.kiln_arity);
    py::object sibling = py::getattr(scope, function.kiln_name, py::none());
    py::detail::process_attributes<py::name, py::scope, py::sibling, const char*>::init(
        py::name(function.kiln_name), py::scope(scope), py::sibling(sibling),
        function.kiln_docstring, record.get());
    for (const auto& [name, value] : module.parameters) {
      if (value) {
        py::detail::process_attribute<py::arg_v>::init(py::arg(name) = value, record.get());
      } else {
        py::detail::process_attribute<py::arg>::init(py::arg(name), record.get());
      }
    }

    std::string signature = "(";
    for (unsigned i = 0; i < function.kiln_arity; ++i) {
      signature.append(i ? ", " : "").append(type_of(function, i + 1).parameter);
    }
    signature.append(") -> ").append(type_of(function, 0).result);
    const std::type_info* no_classes[] = {nullptr};
    initialize_generic(std::move(record), signature.c_str(), no_classes, function.kiln_arity);
  }
};
}  // namespace

void kiln_add_function(KilnModule* module, const KilnFunction& function) {
  module->scope.add_object(function.kiln_name, Function(*module, function), /*overwrite=*/true);
  module->parameters.clear();
}

void kiln_name_parameter(KilnModule* module, const char* name) {
  module->parameters.emplace_back(name, py::object());
}

#define KILN_WITH_DEFAULT(TYPE)                                                \
  void kiln_name_parameter(KilnModule* module, const char* name, TYPE value) { \
    module->parameters.emplace_back(name, py::cast(value));                    \
  }
KILN_WITH_DEFAULT(int)
KILN_WITH_DEFAULT(long)
KILN_WITH_DEFAULT(double)
KILN_WITH_DEFAULT(bool)
KILN_WITH_DEFAULT(const char*)
KILN_WITH_DEFAULT(std::nullptr_t)

PYBIND11_MODULE(kiln_module, m) {
  KilnModule module{m, {}};
  kiln_bind_functions(&module);
}
