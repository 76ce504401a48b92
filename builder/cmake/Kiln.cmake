# The targets of a kernel, from the data that Kiln wrote for its build.toml.

# A macro, because languages must be enabled at the top level.
macro(kiln_add_kernel)
  include("${CMAKE_BINARY_DIR}/kiln-state/plan.cmake")
  include("${CMAKE_BINARY_DIR}/kiln-state/order.cmake")
  list(GET KILN_HOOK 0 kiln_python)
  list(GET KILN_HOOK 1 kiln_script)

  # Kiln runs CMake again when a script's content changes. Times in the future would loop.
  set(CMAKE_SUPPRESS_REGENERATION ON)

  # Kiln drives the other targets from here, because it must compare contents before they
  # compile, and know the id before they link.
  add_custom_target(local_install ALL
    COMMAND "${kiln_python}" -P "${kiln_script}" install "${CMAKE_BINARY_DIR}" "${CMAKE_SOURCE_DIR}"
    COMMENT "Installing the kernel in build/"
    USES_TERMINAL VERBATIM)

  if(DEFINED KILN_BACKEND)
    _kiln_enable_languages()
    _kiln_add_objects()
    _kiln_add_library()
    _kiln_prepare_additions()
    foreach(kiln_index IN LISTS KILN_SUBPROJECTS)
      _kiln_add_subproject(${kiln_index} ${KILN_SUBPROJECT_${kiln_index}})
    endforeach()
  endif()
endmacro()

macro(_kiln_enable_languages)
  if(CMAKE_GENERATOR MATCHES "Multi-Config")
    message(FATAL_ERROR "Kiln keeps a folder for each profile; use -G Ninja or Makefiles.")
  endif()
  set(CMAKE_BUILD_TYPE "${KILN_BUILD_TYPE}")
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
  set(CMAKE_SKIP_RPATH ON)
  set_property(GLOBAL PROPERTY RULE_MESSAGES OFF)
  set_property(GLOBAL PROPERTY TARGET_MESSAGES OFF)
  _kiln_enable_language(CXX "${KILN_CXX}")
  if(DEFINED KILN_DEVICE_MODULE)
    include("${KILN_DEVICE_MODULE}")
    _kiln_enable_device_language()
  endif()
endmacro()

macro(_kiln_enable_language language compiler)
  set(CMAKE_${language}_COMPILER "${compiler}")
  # Kiln has already run this compiler, so skip CMake's test project.
  set(CMAKE_${language}_COMPILER_FORCED ON)
  enable_language(${language})
  get_filename_component(kiln_wanted "${compiler}" REALPATH)
  get_filename_component(kiln_found "${CMAKE_${language}_COMPILER}" REALPATH)
  if(NOT kiln_found STREQUAL kiln_wanted)
    message(FATAL_ERROR "This folder was configured with ${kiln_found}, and the build now needs "
      "${kiln_wanted}; run cmake again with --fresh.")
  endif()
endmacro()

macro(_kiln_add_objects)
  # The two targets that a kernel's CMakeLists.txt may extend.
  set(KILN_OBJECTS "kiln_${KILN_BACKEND}_objects")
  set(KILN_LIBRARY kiln_library)
  add_library(${KILN_OBJECTS} OBJECT EXCLUDE_FROM_ALL)
  foreach(kiln_unit IN LISTS KILN_UNITS)
    if(NOT kiln_unit IN_LIST KILN_ADDED_UNITS)
      target_sources(${KILN_OBJECTS} PRIVATE "${KILN_SOURCE_${kiln_unit}}")
    endif()
  endforeach()
  foreach(kiln_unit IN LISTS KILN_C_UNITS)
    # Its own flags then name its real language.
    set_source_files_properties("${KILN_SOURCE_${kiln_unit}}" PROPERTIES LANGUAGE CXX)
  endforeach()
  # These come before any that CXXFLAGS names.
  target_include_directories(${KILN_OBJECTS} SYSTEM PRIVATE ${KILN_FIRST_FOLDERS})
  cmake_language(DEFER CALL _kiln_finish_targets)
endmacro()

# The defaults of the targets that a kernel adds.
macro(_kiln_prepare_additions)
  set(CMAKE_POSITION_INDEPENDENT_CODE ON)
  # Kiln cannot check the hits of a cache that it does not run itself.
  foreach(kiln_language C CXX CUDA ${KILN_DEVICE_LANGUAGE})
    set(CMAKE_${kiln_language}_COMPILER_LAUNCHER "")
  endforeach()
  add_compile_options(
    "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-fno-gnu-unique;-fno-canonical-system-headers>"
    "$<$<COMPILE_LANG_AND_ID:C,GNU>:-fno-canonical-system-headers>")
  if(DEFINED KILN_DEVICE_MODULE)
    _kiln_prepare_device_additions()
  endif()
endmacro()

# A [cmake-library] table. Two of them may name targets of one folder.
function(_kiln_add_subproject index folder target)
  get_filename_component(folder "${folder}" ABSOLUTE)
  get_property(added DIRECTORY PROPERTY SUBDIRECTORIES)
  if(NOT folder IN_LIST added)
    # Or an old subproject's option() would ignore these variables.
    set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)
    set(CMAKE_POLICY_DEFAULT_CMP0126 NEW)
    # CMake 4 refuses a project that asks for an older one.
    set(CMAKE_POLICY_VERSION_MINIMUM 3.5)
    set(BUILD_SHARED_LIBS OFF)
    foreach(option IN LISTS KILN_OPTIONS_${index})
      string(REGEX MATCH "^([^=]+)=(.*)" option "${option}")
      set(${CMAKE_MATCH_1} "${CMAKE_MATCH_2}")
    endforeach()
    add_subdirectory("${folder}" "${CMAKE_BINARY_DIR}/subprojects/${index}" EXCLUDE_FROM_ALL)
  endif()
  if(NOT TARGET "${target}")
    message(FATAL_ERROR "${folder} has no target ${target}; name one as `target` in build.toml.")
  endif()
  target_link_libraries(${KILN_OBJECTS} PRIVATE "${target}")
endfunction()

# At the end of CMakeLists.txt, so that nothing there can drop Kiln's flags or its launcher.
function(_kiln_finish_targets)
  foreach(unit IN LISTS KILN_UNITS)
    set(source "${KILN_SOURCE_${unit}}")
    get_property(own SOURCE "${source}" PROPERTY COMPILE_OPTIONS)
    set_source_files_properties("${source}" PROPERTIES COMPILE_OPTIONS "${KILN_FLAGS_${unit}}")
    set_property(SOURCE "${source}" APPEND PROPERTY COMPILE_OPTIONS ${own})
  endforeach()
  list(GET KILN_HOOK 0 python)
  list(GET KILN_HOOK 1 script)
  set(launcher "${python}" -I -S "${script}" compile "${CMAKE_BINARY_DIR}")
  foreach(language CXX CUDA ${KILN_DEVICE_LANGUAGE})
    set_target_properties(kiln_${KILN_BACKEND}_objects PROPERTIES
      ${language}_COMPILER_LAUNCHER "${launcher}")
  endforeach()
  set_target_properties(kiln_${KILN_BACKEND}_objects kiln_library PROPERTIES UNITY_BUILD OFF)
  _kiln_forward_to_library(kiln_${KILN_BACKEND}_objects)
  # An executable stack would be that of the whole process.
  target_link_options(kiln_library PRIVATE "LINKER:-z,noexecstack")
endfunction()

# The objects enter the link by a list of Kiln's, so CMake would not bring what they need.
function(_kiln_forward_to_library objects)
  foreach(property LINK_OPTIONS LINK_DIRECTORIES LINK_DEPENDS)
    get_property(values TARGET ${objects} PROPERTY ${property})
    set_property(TARGET kiln_library APPEND PROPERTY ${property} ${values})
  endforeach()
  get_property(sources TARGET ${objects} PROPERTY SOURCES)
  list(FILTER sources INCLUDE REGEX "^\\$<TARGET_OBJECTS:|\\.o$")
  target_sources(kiln_library PRIVATE ${sources})
  get_property(libraries TARGET ${objects} PROPERTY LINK_LIBRARIES)
  foreach(library IN LISTS libraries)
    if(TARGET "${library}")
      get_property(type TARGET "${library}" PROPERTY TYPE)
      # Or the library would compile a target's INTERFACE sources a second time.
      if(NOT type STREQUAL "OBJECT_LIBRARY")
        set(library "$<LINK_ONLY:${library}>")
      endif()
    endif()
    set_property(TARGET kiln_library APPEND PROPERTY LINK_LIBRARIES "${library}")
  endforeach()
endfunction()

# The objects come in a response file, so that linking can never start a compiler on a source
# that changed after the id was taken.
function(_kiln_add_library)
  set(stamp "${CMAKE_BINARY_DIR}/kiln-state/stamp.cpp")
  set(module "${CMAKE_BINARY_DIR}/kiln-state/module.cpp")
  add_library(kiln_library MODULE EXCLUDE_FROM_ALL "${stamp}")
  # Or the id's length could be copied into the code, and a wheel could not rename the ops.
  set_source_files_properties("${stamp}" PROPERTIES COMPILE_OPTIONS -fno-lto)
  if(KILN_MODULE_FLAGS)
    target_sources(kiln_library PRIVATE "${module}")
    target_compile_definitions(kiln_library PRIVATE KILN_PYTHON_MODULE)
    set_source_files_properties("${module}" PROPERTIES COMPILE_OPTIONS "${KILN_MODULE_FLAGS}")
  endif()
  # First, so that a static library among the user's flags can serve the objects.
  set(CMAKE_MODULE_LINKER_FLAGS "@kiln-state/link.rsp ${CMAKE_MODULE_LINKER_FLAGS}" PARENT_SCOPE)
  set_target_properties(kiln_library PROPERTIES
    CUDA_RUNTIME_LIBRARY None
    PREFIX ""
    OUTPUT_NAME "kiln_${KILN_BACKEND}"
    LIBRARY_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}"
    CXX_COMPILER_LAUNCHER ""
    EXPORT_COMPILE_COMMANDS OFF)
endfunction()
