# The runtime's own code under the sanitizers, with the kernels and the tests that are built already.

# These runtimes can crash at start-up where the kernel randomizes many address bits.
execute_process(COMMAND setarch -R true RESULT_VARIABLE refused OUTPUT_QUIET ERROR_QUIET)
if(refused STREQUAL "0")
  set(HALOGRAD_SANITIZER_LAUNCHER setarch -R)
  set(HALOGRAD_SANITIZER_LAUNCHER setarch -R PARENT_SCOPE)
endif()

# A sanitizer may link and still not run, as in a sandbox that forbids its mappings.
function(_halograd_has_sanitizer result flag)
  if(DEFINED CACHE{${result}})
    return()
  endif()
  set(probe ${CMAKE_CURRENT_BINARY_DIR}/probe)
  try_compile(works SOURCE_FROM_CONTENT probe.cpp "int main() {}" NO_CACHE
    COMPILE_DEFINITIONS ${flag} LINK_OPTIONS ${flag} COPY_FILE ${probe})
  if(works)
    execute_process(COMMAND ${HALOGRAD_SANITIZER_LAUNCHER} ${probe}
      RESULT_VARIABLE status OUTPUT_QUIET ERROR_QUIET TIMEOUT 60)
    string(COMPARE EQUAL "${status}" 0 works)
  endif()
  set(${result} ${works} CACHE INTERNAL "")
endfunction()

_halograd_has_sanitizer(HALOGRAD_HAS_TSAN -fsanitize=thread)
if(HALOGRAD_HAS_TSAN)
  set(base ${PROJECT_SOURCE_DIR}/runtime/base)
  add_library(tsan_objects OBJECT ${base}/cpu_limits.cpp ${base}/memory.cpp ${base}/profile.cpp ${base}/thread_pool.cpp)
  target_link_libraries(tsan_objects PUBLIC halograd::headers)
  target_include_directories(tsan_objects PUBLIC ${PROJECT_SOURCE_DIR})
  target_compile_options(tsan_objects PUBLIC -O0 -g1 -fsanitize=thread)
  # Linters and editors should see each file once, with its usual flags.
  set_target_properties(tsan_objects PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  add_executable(pool_under_tsan pool_under_tsan.cpp)
  target_link_libraries(pool_under_tsan PRIVATE tsan_objects halograd_core Threads::Threads)
  target_link_options(pool_under_tsan PRIVATE -fsanitize=thread)
  set_target_properties(pool_under_tsan PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_test(NAME tsan_pool COMMAND ${HALOGRAD_SANITIZER_LAUNCHER} $<TARGET_FILE:pool_under_tsan>)
else()
  halograd_add_skipped_test(tsan_pool "TSan does not run here")
endif()

# Code that links this is checked for addresses and undefined behaviour, and guides the fuzzers.
add_library(halograd_sanitized INTERFACE)
target_link_libraries(halograd_sanitized INTERFACE halograd::headers)
target_include_directories(halograd_sanitized INTERFACE ${PROJECT_SOURCE_DIR})
set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize=vptr -fno-sanitize-recover=all)
_halograd_has_sanitizer(HALOGRAD_HAS_ASAN -fsanitize=address,undefined)
if(NOT HALOGRAD_HAS_ASAN OR NOT CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  halograd_add_skipped_test(asan "it needs GCC, and a machine where ASan and UBSan run")
  add_library(halograd_sanitized_core INTERFACE)
  target_link_libraries(halograd_sanitized_core INTERFACE halograd_internal)
  return()
endif()
add_library(halograd_coverage STATIC coverage.cpp)
target_compile_options(halograd_sanitized INTERFACE ${sanitizers} -fsanitize-coverage=trace-pc,trace-cmp -O0 -g1)
target_compile_definitions(halograd_sanitized INTERFACE _GLIBCXX_ASSERTIONS)
target_link_options(halograd_sanitized INTERFACE ${sanitizers} LINKER:--wrap=__sanitizer_cov_trace_pc)
target_link_libraries(halograd_sanitized INTERFACE halograd_coverage)

get_property(sources GLOBAL PROPERTY HALOGRAD_RUNTIME_SOURCES)
add_library(halograd_sanitized_objects STATIC ${sources})
add_dependencies(halograd_sanitized_objects halograd_core)
target_link_libraries(halograd_sanitized_objects PUBLIC halograd_sanitized Threads::Threads ${CMAKE_DL_LIBS})
target_compile_definitions(halograd_sanitized_objects PRIVATE HALOGRAD_VERSION="${PROJECT_VERSION}")
# As one unit it compiles several times faster. So no two of its files may have the same private name.
set_target_properties(halograd_sanitized_objects PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0
  CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON EXPORT_COMPILE_COMMANDS OFF)
add_library(halograd_sanitized_core INTERFACE)
target_link_libraries(halograd_sanitized_core INTERFACE
  halograd_library $<LINK_LIBRARY:WHOLE_ARCHIVE,halograd_sanitized_objects>)

# Loaded first, it stands in for libhalograd.so.
add_library(sanitized_runtime SHARED ${PROJECT_SOURCE_DIR}/runtime/no_ops.cpp)
target_link_libraries(sanitized_runtime PRIVATE halograd_sanitized_core)
get_target_property(link_options halograd_runtime LINK_OPTIONS)
target_link_options(sanitized_runtime PRIVATE ${link_options})
set_target_properties(sanitized_runtime PROPERTIES
  OUTPUT_NAME halograd LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR} EXPORT_COMPILE_COMMANDS OFF)
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libasan.so
  OUTPUT_VARIABLE asan OUTPUT_STRIP_TRAILING_WHITESPACE)
foreach(program api_tests c_program)
  add_test(NAME asan_${program} COMMAND ${HALOGRAD_SANITIZER_LAUNCHER}
    env LD_PRELOAD=${asan}:$<TARGET_FILE:sanitized_runtime> ASAN_OPTIONS=allocator_may_return_null=1
    $<TARGET_FILE:${program}>)
endforeach()

set_tests_properties(asan_api_tests PROPERTIES LABELS full)

add_executable(sanitized_command ${PROJECT_SOURCE_DIR}/cli/main.cpp)
target_link_libraries(sanitized_command PRIVATE halograd_commands halograd_sanitized_core)
set_target_properties(sanitized_command PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests EXPORT_COMPILE_COMMANDS OFF)
add_test(NAME asan_random_calls
  COMMAND ${HALOGRAD_SANITIZER_LAUNCHER} $<TARGET_FILE:sanitized_command> search --calls 2000 --seed 2)
