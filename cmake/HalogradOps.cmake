# halograd_add_ops(TARGET [SOURCES file...] [LIBRARY] [OPS name...] [DTYPES f32|f64|i64...]
#                  [TUNING file...] [NAMESPACE name] [NO_PACK])
#
# Compiles ops into the static library TARGET, the loadable TARGET.hgpack, and the test
# TARGET_checks. docs/linking.md describes the arguments.

include_guard(GLOBAL)
include(${CMAKE_CURRENT_LIST_DIR}/HalogradGenerators.cmake)

# Links the static library TARGET into TARGET.hgpack, and has ctest run the generated checks on it.
function(_halograd_add_pack target dir generator)
  file(CONFIGURE OUTPUT ${dir}/exports.map CONTENT "{ global: hg_pack; local: *; };\n")
  add_library(${target}_module MODULE ${dir}/pack_index.cpp)
  target_compile_definitions(${target}_module PRIVATE HG_LOADABLE)
  target_link_libraries(${target}_module PRIVATE halograd::headers $<TARGET_FILE:${target}>)
  target_link_options(${target}_module PRIVATE
    LINKER:--gc-sections LINKER:--no-undefined LINKER:--version-script=${dir}/exports.map)
  set_target_properties(${target}_module PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${dir} LINK_DEPENDS $<TARGET_FILE:${target}>)
  add_dependencies(${target}_module ${target})

  set(file ${CMAKE_CURRENT_BINARY_DIR}/${target}.hgpack)
  add_custom_command(
    OUTPUT ${file}
    COMMAND ${generator} --emit seal --input $<TARGET_FILE:${target}_module> --output ${file}
    DEPENDS ${target}_module
    VERBATIM)
  add_custom_target(${target}_pack ALL DEPENDS ${file})
  if(TARGET halograd::cli)
    add_test(NAME ${target}_checks COMMAND halograd::cli check --pack ${file})
  endif()
endfunction()

function(halograd_add_ops target)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "LIBRARY;NO_PACK" "NAMESPACE" "SOURCES;OPS;DTYPES;TUNING")
  if(ARG_UNPARSED_ARGUMENTS OR NOT (ARG_SOURCES OR ARG_LIBRARY))
    message(FATAL_ERROR "usage: halograd_add_ops(TARGET [SOURCES file...] [LIBRARY] [OPS name...] "
                        "[DTYPES f32|f64|i64...] [TUNING file...] [NAMESPACE name] [NO_PACK])")
  endif()
  string(MAKE_C_IDENTIFIER ${target} pack)
  set(is_library 0)
  if(ARG_LIBRARY)
    set(is_library 1)
    get_property(library_dir GLOBAL PROPERTY HALOGRAD_LIBRARY_DIR)
    file(GLOB library_sources CONFIGURE_DEPENDS ${library_dir}/*.cpp)
    list(APPEND ARG_SOURCES ${library_sources})
    set(ARG_NO_PACK ON)  # Its ops would clash with those of whatever loads it.
  endif()
  if(NOT ARG_NAMESPACE)
    set(ARG_NAMESPACE ${pack})
    if(ARG_LIBRARY)
      set(ARG_NAMESPACE halograd)
    endif()
  endif()

  set(filters "")
  foreach(dtype IN LISTS ARG_DTYPES)
    if(NOT dtype MATCHES "^(f32|f64|i64)$")
      message(FATAL_ERROR "halograd_add_ops: DTYPES takes f32 (which serves f16 and bf16 too), "
                          "f64 and i64 (all integers and bool), not ${dtype}")
    endif()
  endforeach()
  if(ARG_DTYPES)
    list(JOIN ARG_DTYPES , dtypes)
    list(APPEND filters --dtypes ${dtypes})
  endif()
  if(ARG_OPS)
    _halograd_sources_defining(ARG_SOURCES "${ARG_OPS}")
    list(JOIN ARG_OPS , ops)
    list(APPEND filters --ops ${ops})
  endif()

  set(tables ${ARG_TUNING})
  _halograd_tuning_tables(tables)
  foreach(table IN LISTS tables)
    list(APPEND filters --table ${table})
  endforeach()

  set(dir ${CMAKE_CURRENT_BINARY_DIR}/${target}.pack)
  set(include_dir ${dir}/include/${ARG_NAMESPACE})
  foreach(text generated includes c_includes declarations files stems generators)
    set(${text} "")
  endforeach()
  foreach(source IN LISTS ARG_SOURCES)
    cmake_path(ABSOLUTE_PATH source NORMALIZE)
    cmake_path(GET source STEM stem)
    string(MAKE_C_IDENTIFIER ${stem} stem)
    if(stem IN_LIST stems)
      message(FATAL_ERROR "halograd_add_ops: ${target} has two source files named ${stem}")
    endif()
    list(APPEND stems ${stem})
    set(header ${include_dir}/ops/${stem})
    _halograd_generator(generator ${pack}_${stem} ${source} ${dir}/${stem}_generator)
    _halograd_generate(${generator} ${dir}/${stem}
      OPTIONS --emit ops --name ${pack}_${stem} --namespace ${ARG_NAMESPACE} --header ${header} ${filters}
      OUTPUTS ${header}.h ${header}_c.h
      DEPENDS ${tables}
      COMMENT "Compiling the kernels of ${stem}")
    list(APPEND generators ${dir}/${stem} ${generator})
    list(APPEND generated ${dir}/${stem}.cpp ${dir}/${stem}.o ${header}.h ${header}_c.h)
    string(APPEND includes "#include \"${ARG_NAMESPACE}/ops/${stem}.h\"\n")
    string(APPEND c_includes "#include \"${ARG_NAMESPACE}/ops/${stem}_c.h\"\n")
    string(APPEND declarations "extern const hg_op_file hg_ops_${pack}_${stem}[];\n")
    string(APPEND files "hg_ops_${pack}_${stem}, ")
  endforeach()

  _halograd_describe_for_tuner(${dir} GENERATORS ${generators} TABLES ${tables} OWN_TABLES ${ARG_TUNING})
  list(LENGTH ARG_SOURCES file_count)
  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/pack_index.cpp.in ${dir}/pack_index.cpp @ONLY)
  file(CONFIGURE OUTPUT ${include_dir}/ops.h CONTENT "#pragma once\n\n${includes}")
  file(CONFIGURE OUTPUT ${include_dir}/ops_c.h CONTENT "#pragma once\n\n${c_includes}")

  add_library(${target} STATIC ${generated} ${dir}/pack_index.cpp)
  target_link_libraries(${target} PUBLIC halograd::headers)
  target_include_directories(${target} SYSTEM INTERFACE $<BUILD_INTERFACE:${dir}/include>)
  target_compile_options(${target} PRIVATE -Wno-overlength-strings)
  # Nothing names the pack's registration, so the linker must be told to keep it.
  target_link_options(${target} INTERFACE LINKER:--undefined=hg_linked_${pack})
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  if(NOT ARG_NO_PACK)
    _halograd_add_pack(${target} ${dir} ${generator})
  endif()
endfunction()
