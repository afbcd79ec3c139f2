# halograd_add_model(TARGET SCRIPT file [NAME name] [ARGS argument...] [DEPENDS file...] [TUNING file] [SHARED])
#
# Runs `python SCRIPT FOLDER ARGS...` at build time, which must export a model into FOLDER under the
# name NAME, or else TARGET. docs/export.md describes the arguments.

include_guard(GLOBAL)

function(halograd_add_model target)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "SHARED" "SCRIPT;NAME;TUNING" "ARGS;DEPENDS")
  if(ARG_UNPARSED_ARGUMENTS OR NOT ARG_SCRIPT)
    message(FATAL_ERROR "usage: halograd_add_model(TARGET SCRIPT file [NAME name] [ARGS argument...] "
                        "[DEPENDS file...] [TUNING file] [SHARED])")
  endif()
  if(NOT ARG_NAME)
    set(ARG_NAME ${target})
  endif()
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
  cmake_path(ABSOLUTE_PATH ARG_SCRIPT NORMALIZE)
  if(ARG_TUNING)
    cmake_path(ABSOLUTE_PATH ARG_TUNING NORMALIZE)
  endif()

  set(dir ${CMAKE_CURRENT_BINARY_DIR}/${target}.model)
  file(MAKE_DIRECTORY ${dir})
  set(header ${dir}/${ARG_NAME}.h)
  set(weights ${dir}/${ARG_NAME}.safetensors)
  add_custom_command(
    OUTPUT ${header} ${dir}/lib${ARG_NAME}.a ${dir}/lib${ARG_NAME}.so ${weights}
    COMMAND ${CMAKE_COMMAND} -E env HALOGRAD_TUNING=${ARG_TUNING} ${Python_EXECUTABLE} ${ARG_SCRIPT} ${dir} ${ARG_ARGS}
    # This fails, and names the header, if the script has exported under another name.
    COMMAND ${CMAKE_COMMAND} -E copy_if_different ${header} ${header}
    DEPENDS ${ARG_SCRIPT} ${ARG_DEPENDS} ${ARG_TUNING}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    COMMENT "Exporting the model ${ARG_NAME}"
    VERBATIM)
  add_custom_target(${target}_export DEPENDS ${header})

  add_library(${target} INTERFACE)
  add_dependencies(${target} ${target}_export)
  target_include_directories(${target} SYSTEM INTERFACE ${dir})
  if(ARG_SHARED)
    target_link_libraries(${target} INTERFACE ${dir}/lib${ARG_NAME}.so)
  else()
    target_link_libraries(${target} INTERFACE ${dir}/lib${ARG_NAME}.a stdc++ m dl pthread)
  endif()
  set(${target}_WEIGHTS ${weights} PARENT_SCOPE)
endfunction()
