# halograd_add_ops(TARGET [SOURCES file...] [LIBRARY] [OPS name...] [DTYPES f32|f64|i64...]
#                  [TUNING file...] [NAMESPACE name] [DEVICES cuda|opencl...] [NO_PACK])
#
# Compiles ops into the static library TARGET, the loadable TARGET.hgpack, and the test
# TARGET_checks. docs/linking.md describes the arguments.

include_guard(GLOBAL)
include(${CMAKE_CURRENT_LIST_DIR}/HalogradGenerators.cmake)

# Links the static library TARGET into the loadable FILE, which the target TARGET_pack builds.
function(_halograd_add_pack target dir generator file)
  cmake_parse_arguments(PARSE_ARGV 4 ARG "ALL" "" "")
  file(CONFIGURE OUTPUT ${dir}/exports.map CONTENT "{ global: hg_pack; local: *; };\n")
  add_library(${target}_module MODULE EXCLUDE_FROM_ALL ${dir}/pack_index.cpp)
  target_compile_definitions(${target}_module PRIVATE HG_LOADABLE)
  target_link_libraries(${target}_module PRIVATE halograd::headers $<TARGET_FILE:${target}>)
  target_link_options(${target}_module PRIVATE
    LINKER:--gc-sections LINKER:--no-undefined LINKER:--version-script=${dir}/exports.map)
  set_target_properties(${target}_module PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${dir} LINK_DEPENDS $<TARGET_FILE:${target}>)
  add_dependencies(${target}_module ${target})

  add_custom_command(
    OUTPUT ${file}
    COMMAND ${generator} --emit seal --input $<TARGET_FILE:${target}_module> --output ${file}
    DEPENDS ${target}_module
    VERBATIM)
  set(all "")
  if(ARG_ALL)
    set(all ALL)
  endif()
  add_custom_target(${target}_pack ${all} DEPENDS ${file})
endfunction()

# Adds the static library NAME of the generated SOURCES, which registers them as the pack TARGET. It
# reads the variables of pack_index.cpp.in from its caller.
function(_halograd_add_archive name dir)
  string(MAKE_C_IDENTIFIER ${name} index)
  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/pack_index.cpp.in ${dir}/pack_index.cpp @ONLY)
  add_library(${name} STATIC ${ARGN} ${dir}/pack_index.cpp)
  target_link_libraries(${name} PUBLIC halograd::headers)
  target_compile_options(${name} PRIVATE -Wno-overlength-strings)
  # Nothing names the pack's registration, so the linker must be told to keep it.
  target_link_options(${name} INTERFACE LINKER:--undefined=hg_linked_${index})
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON)
endfunction()

# Adds TARGET_DEVICE and TARGET_DEVICE_pack, which only DEVICES makes part of the default build. It
# reads the variables of halograd_add_ops.
function(_halograd_add_device device)
  set(dir ${dir}/${device})
  foreach(text generated declarations files device_generators)
    set(${text} "")
  endforeach()
  while(generators)
    list(POP_FRONT generators stem generator)
    cmake_path(GET stem FILENAME stem)
    set(name ${pack}_${device}_${stem})
    _halograd_generate(${generator} ${dir}/${stem}
      OPTIONS --emit ops --name ${name} --device ${device} ${filters}
      DEPENDS ${tables}
      COMMENT "Compiling the ${device} kernels of ${stem}")
    list(APPEND device_generators ${dir}/${stem} ${generator})
    list(APPEND generated ${dir}/${stem}.cpp ${dir}/${stem}.o)
    string(APPEND declarations "extern const hg_op_file hg_ops_${name}[];\n")
    string(APPEND files "hg_ops_${name}, ")
  endwhile()

  set(file ${CMAKE_CURRENT_BINARY_DIR}/${target}.${device}.hgpack)
  if(ARG_LIBRARY)
    set(copies hg_${pack}_${device}_copies)
    _halograd_generate(${generator} ${dir}/runtime_copies
      OPTIONS --emit copies --name ${pack}_${device}_copies --device ${device}
      COMMENT "Compiling the ${device} copy kernels")
    list(APPEND generated ${dir}/runtime_copies.cpp ${dir}/runtime_copies.o)
    string(APPEND declarations "extern const hg_kernel* const ${copies}[];\n")
  endif()
  if(target STREQUAL halograd_library)
    set(file ${PROJECT_BINARY_DIR}/halograd.${device}.hgpack)
  endif()
  _halograd_describe_for_tuner(${dir} DEVICE ${device}
    GENERATORS ${device_generators} TABLES ${tables} OWN_TABLES ${ARG_TUNING})
  string(TOUPPER HG_PACK_${device} pack_device)
  _halograd_add_archive(${target}_${device} ${dir} EXCLUDE_FROM_ALL ${generated})
  set(all "")
  if(device IN_LIST ARG_DEVICES)
    target_link_libraries(${target} INTERFACE ${target}_${device})
    if(NOT ARG_NO_PACK)
      set(all ALL)
    endif()
  endif()
  _halograd_add_pack(${target}_${device} ${dir} ${generator} ${file} ${all})
endfunction()

function(halograd_add_ops target)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "LIBRARY;NO_PACK" "NAMESPACE" "SOURCES;OPS;DTYPES;TUNING;DEVICES")
  if(ARG_UNPARSED_ARGUMENTS OR NOT (ARG_SOURCES OR ARG_LIBRARY))
    message(FATAL_ERROR "usage: halograd_add_ops(TARGET [SOURCES file...] [LIBRARY] [OPS name...] "
                        "[DTYPES f32|f64|i64...] [TUNING file...] [NAMESPACE name] "
                        "[DEVICES cuda|opencl...] [NO_PACK])")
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
    list(APPEND filters --dtype ${dtype})
  endforeach()
  foreach(device IN LISTS ARG_DEVICES)
    if(NOT device MATCHES "^(cuda|opencl)$")
      message(FATAL_ERROR "halograd_add_ops: DEVICES takes cuda and opencl, not ${device}")
    endif()
  endforeach()
  if(ARG_OPS)
    _halograd_sources_defining(ARG_SOURCES "${ARG_OPS}")
  endif()
  foreach(op IN LISTS ARG_OPS)
    list(APPEND filters --op ${op})
  endforeach()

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
  file(CONFIGURE OUTPUT ${include_dir}/ops.h CONTENT "#pragma once\n\n${includes}")
  file(CONFIGURE OUTPUT ${include_dir}/ops_c.h CONTENT "#pragma once\n\n${c_includes}")

  set(pack_device HG_PACK_CPU)
  set(copies nullptr)
  _halograd_add_archive(${target} ${dir} ${generated})
  target_include_directories(${target} SYSTEM INTERFACE $<BUILD_INTERFACE:${dir}/include>)
  if(NOT ARG_NO_PACK)
    set(file ${CMAKE_CURRENT_BINARY_DIR}/${target}.hgpack)
    _halograd_add_pack(${target} ${dir} ${generator} ${file} ALL)
    if(TARGET halograd::cli)
      add_test(NAME ${target}_checks COMMAND halograd::cli check --pack ${file})
    endif()
  endif()
  _halograd_add_device(cuda)
  _halograd_add_device(opencl)
endfunction()
