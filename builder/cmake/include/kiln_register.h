// Registers ops under a name that is known only at link time. See torch-ext/registration.h.
#ifndef KILN_REGISTER_H
#define KILN_REGISTER_H

extern "C" __attribute__((visibility("hidden"))) const char kiln_ops_name[];

// Gives DEFERRED if NAME is the placeholder, and OTHER if it is not.
#define KILN_IF_DEFERRED(NAME, DEFERRED, OTHER) KILN_SECOND(KILN_PROBE_##NAME(DEFERRED), OTHER, ~)
#define KILN_PROBE_kiln_deferred_name(DEFERRED) ~, DEFERRED
#define KILN_SECOND(...) KILN_SECOND_OF(__VA_ARGS__)
#define KILN_SECOND_OF(FIRST, SECOND, ...) SECOND

namespace kiln_detail {
template <typename Library>
struct Registration {
  template <typename... Arguments>
  Registration(void (*fill)(Library&), Arguments... arguments) : library(arguments...) {
    fill(library);
  }
  Library library;
};
}  // namespace kiln_detail

#define KILN_REGISTER(LIBRARY, KIND, NAME, KEY, M) \
  KILN_REGISTER_NUMBERED(__COUNTER__, LIBRARY, KIND, NAME, KEY, M)
#define KILN_REGISTER_NUMBERED(...) KILN_REGISTER_AS(__VA_ARGS__)
#define KILN_REGISTER_AS(NUMBER, LIBRARY, KIND, NAME, KEY, M)                                    \
  static void kiln_register_##NUMBER(LIBRARY&);                                                  \
  static const ::kiln_detail::Registration<LIBRARY> kiln_register_##NUMBER##_library(            \
      &kiln_register_##NUMBER, LIBRARY::Kind::KIND, KILN_IF_DEFERRED(NAME, kiln_ops_name, #NAME), \
      KEY, __FILE__, uint32_t{__LINE__});                                                        \
  void kiln_register_##NUMBER(LIBRARY& M)

#define KILN_LIBRARY(KIND, NAME, M) KILN_REGISTER(::torch::Library, KIND, NAME, ::std::nullopt, M)
#define KILN_LIBRARY_IMPL(NAME, DEVICE, M) \
  KILN_REGISTER(::torch::Library, IMPL, NAME, ::std::make_optional(::c10::DispatchKey::DEVICE), M)
#define KILN_STABLE_LIBRARY(KIND, NAME, M) \
  KILN_REGISTER(::torch::stable::detail::StableLibrary, KIND, NAME, nullptr, M)
#define KILN_STABLE_LIBRARY_IMPL(NAME, DEVICE, M) \
  KILN_REGISTER(::torch::stable::detail::StableLibrary, IMPL, NAME, #DEVICE, M)

#endif  // KILN_REGISTER_H
