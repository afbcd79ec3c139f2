# Builds and runs generators. Internal to halograd_add_ops.
#
# Global properties say where the tools are, since the function may be called from any directory:
#   HALOGRAD_LIBRARY_DIR     the sources of the library's ops
#   HALOGRAD_TUNING_DIR      the library's tuning tables
#   HALOGRAD_HALIDE_DIR      Halide's CMake package, as the compiler library was built against it
#   HALOGRAD_HOST_FLAGS      set if the generators are built for another machine than the program

include_guard(GLOBAL)

# Keeps, in the list named SOURCES_VAR, the files that define one of OPS.
function(_halograd_sources_defining sources_var ops)
  set(kept "")
  set(missing ${ops})
  foreach(source IN LISTS ${sources_var})
    file(STRINGS ${source} lines REGEX "HG_OP\\(")
    foreach(op IN LISTS ops)
      if(lines MATCHES "HG_OP\\(${op}\\)")
        list(APPEND kept ${source})
        list(REMOVE_ITEM missing ${op})
      endif()
    endforeach()
  endforeach()
  if(missing)
    message(FATAL_ERROR "halograd_add_ops: no source file defines the ops: ${missing}")
  endif()
  list(REMOVE_DUPLICATES kept)
  set(${sources_var} ${kept} PARENT_SCOPE)
endfunction()

# Sets RESULT_VAR to the target or file that is the generator of SOURCE, built as PATH.
function(_halograd_generator result_var name source path)
  get_property(host_flags GLOBAL PROPERTY HALOGRAD_HOST_FLAGS)
  if(host_flags)
    find_program(HALOGRAD_HOST_CXX NAMES c++ g++ clang++ REQUIRED NO_CMAKE_FIND_ROOT_PATH)
    cmake_path(GET path PARENT_PATH dir)
    file(MAKE_DIRECTORY ${dir})
    add_custom_command(
      OUTPUT ${path}
      COMMAND ${HALOGRAD_HOST_CXX} -std=c++20 -MD -MF ${path}.d -MT ${path} -o ${path} ${source} ${host_flags}
      DEPENDS ${source}
      DEPFILE ${path}.d
      VERBATIM)
    set(${result_var} ${path} PARENT_SCOPE)
    return()
  endif()

  # Packs that pick different ops from one file share its generator.
  get_property(target GLOBAL PROPERTY "HALOGRAD_GENERATOR_OF_${source}")
  if(NOT target)
    set(target ${name}_generator)
    set_property(GLOBAL PROPERTY "HALOGRAD_GENERATOR_OF_${source}" ${target})
    if(NOT TARGET Halide::Halide)
      get_property(halide_dir GLOBAL PROPERTY HALOGRAD_HALIDE_DIR)
      find_package(Halide 21 REQUIRED COMPONENTS Halide HINTS ${halide_dir})
    endif()
    add_executable(${target} EXCLUDE_FROM_ALL ${source})
    # The compiler library finds libHalide through this program, wherever Halide now lies.
    target_link_libraries(${target} PRIVATE halograd::generator Halide::Halide)
    target_link_options(${target} PRIVATE LINKER:--no-as-needed)
    target_compile_options(${target} PRIVATE -O0)
    cmake_path(GET path FILENAME file)
    cmake_path(GET path PARENT_PATH dir)
    set_target_properties(${target} PROPERTIES OUTPUT_NAME ${file} RUNTIME_OUTPUT_DIRECTORY ${dir})
  endif()
  set(${result_var} ${target} PARENT_SCOPE)
endfunction()

# Runs GENERATOR, and merges the kernels that it leaves in its cache into the one object STEM.o.
function(_halograd_generate generator stem)
  cmake_parse_arguments(PARSE_ARGV 2 ARG "" "COMMENT" "OPTIONS;OUTPUTS;DEPENDS")
  set(renames "")
  foreach(hook malloc free do_par_for error_out_of_memory error_buffer_allocation_too_large)
    list(APPEND renames --redefine-sym halide_${hook}=hg_hook_${hook})
  endforeach()
  set_property(GLOBAL PROPERTY HALOGRAD_HOOK_RENAMES ${renames})
  set(depends ${generator} ${ARG_DEPENDS})
  if(TARGET halograd::compiler AND TARGET ${generator})
    list(APPEND depends halograd::compiler)
  endif()
  add_custom_command(
    OUTPUT ${stem}.o ${stem}.cpp ${ARG_OUTPUTS}
    COMMAND ${generator} ${ARG_OPTIONS} --output ${stem} --target ${HALOGRAD_TARGET}
    COMMAND ${CMAKE_CXX_COMPILER} -r -nostdlib -o ${stem}.o @${stem}.objects -x c /dev/null
    COMMAND ${CMAKE_OBJCOPY} ${renames} ${stem}.o
    DEPENDS ${depends}
    COMMENT ${ARG_COMMENT}
    VERBATIM)
endfunction()

# Makes the list named TABLES_VAR absolute, and puts the library's tuning tables in front of it.
function(_halograd_tuning_tables tables_var)
  get_property(tuning_dir GLOBAL PROPERTY HALOGRAD_TUNING_DIR)
  file(GLOB found CONFIGURE_DEPENDS ${tuning_dir}/*.txt)
  foreach(table IN LISTS ${tables_var})
    cmake_path(ABSOLUTE_PATH table NORMALIZE)
    if(NOT EXISTS ${table})
      message(FATAL_ERROR "halograd_add_ops: there is no tuning table ${table}. An empty file will do")
    endif()
    list(APPEND found ${table})
  endforeach()
  set(${tables_var} ${found} PARENT_SCOPE)
endfunction()

# Writes DIR/tuner.txt, which tells `halograd tune` how the pack's kernels are built. GENERATORS
# holds each source file's stem and then its generator.
function(_halograd_describe_for_tuner dir)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "DEVICE" "GENERATORS;TABLES;OWN_TABLES")
  get_property(renames GLOBAL PROPERTY HALOGRAD_HOOK_RENAMES)
  list(FILTER renames INCLUDE REGEX =)
  list(TRANSFORM renames PREPEND -Wl,--defsym,)
  set(headers "-I$<JOIN:$<TARGET_PROPERTY:halograd::headers,INTERFACE_INCLUDE_DIRECTORIES>,\nlink -I>")
  set(link ${CMAKE_CXX_COMPILER} -std=c++20 -shared -fPIC -Wl,-Bsymbolic ${renames} ${headers})
  list(TRANSFORM link PREPEND "link ")
  list(TRANSFORM ARG_TABLES PREPEND "table ")
  set(lines "target ${HALOGRAD_TARGET}" ${link} ${ARG_TABLES})
  if(ARG_DEVICE)
    list(APPEND lines "device ${ARG_DEVICE}")
  endif()
  if(ARG_OWN_TABLES)
    list(GET ARG_TABLES -1 last)
    list(APPEND lines "own_${last}")
  endif()
  while(ARG_GENERATORS)
    list(POP_FRONT ARG_GENERATORS stem generator)
    if(TARGET ${generator})
      set(generator $<TARGET_FILE:${generator}>)
    endif()
    list(APPEND lines "ops ${stem}.ops" "generator ${generator}")
  endwhile()
  list(JOIN lines "\n" content)
  file(GENERATE OUTPUT ${dir}/tuner.txt CONTENT "${content}\n" CONDITION $<CONFIG:${CMAKE_BUILD_TYPE}>)
endfunction()
