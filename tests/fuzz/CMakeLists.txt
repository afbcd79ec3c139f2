# A fuzzer for each parser. Without libFuzzer they only replay their corpus.
file(GLOB folders /usr/lib/llvm-*/lib/clang/*/lib/linux /usr/lib/clang/*/lib/linux)
find_file(HALOGRAD_LIBFUZZER libclang_rt.fuzzer-${CMAKE_SYSTEM_PROCESSOR}.a PATHS ${folders})
if(HALOGRAD_LIBFUZZER AND TARGET halograd_coverage)
  set(HALOGRAD_CAN_FUZZ ON CACHE INTERNAL "")
  set(engine ${HALOGRAD_LIBFUZZER})
else()
  set(HALOGRAD_CAN_FUZZ OFF CACHE INTERNAL "")
  halograd_add_skipped_test(libfuzzer "it needs ASan, and Debian's libclang-rt-dev or the like")
  add_library(fuzz_replay STATIC replay.cpp)
  set(engine fuzz_replay)
endif()

# halograd_add_fuzzer(NAME [PARSERS file...] [LIBRARIES target...]): PARSERS are those outside the runtime.
function(halograd_add_fuzzer name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "" "PARSERS;LIBRARIES")
  add_executable(fuzz_${name} ${name}.cpp)
  target_link_libraries(fuzz_${name} PRIVATE ${engine} ${ARG_LIBRARIES} halograd_sanitized)
  if(ARG_PARSERS)
    list(TRANSFORM ARG_PARSERS PREPEND ${PROJECT_SOURCE_DIR}/)
    add_library(fuzzed_${name} OBJECT ${ARG_PARSERS})
    target_link_libraries(fuzzed_${name} PRIVATE halograd_sanitized)
    set_target_properties(fuzzed_${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
    target_link_libraries(fuzz_${name} PRIVATE fuzzed_${name})
  endif()
  set_target_properties(fuzz_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  # New inputs go to the first folder.
  set(found ${CMAKE_CURRENT_BINARY_DIR}/${name})
  add_test(NAME fuzz_${name}
    COMMAND sh -c "rm -rf \"$0\" && mkdir \"$0\" && exec \"$@\"" ${found} ${HALOGRAD_SANITIZER_LAUNCHER}
            $<TARGET_FILE:fuzz_${name}> -seed=1 -runs=500 -verbosity=0 ${found} ${CMAKE_CURRENT_SOURCE_DIR}/corpus/${name})
endfunction()

halograd_add_fuzzer(descriptors)
halograd_add_fuzzer(idx PARSERS examples/fashion_mnist/dataset.cpp LIBRARIES halograd::runtime)
halograd_add_fuzzer(safetensors LIBRARIES halograd_sanitized_core)
halograd_add_fuzzer(shapes LIBRARIES halograd_sanitized_core)
halograd_add_fuzzer(shapes_file LIBRARIES halograd_sanitized_core
  PARSERS cli/calls/words.cpp cli/calls/call_spec.cpp schedules/tuning/text_file.cpp)
halograd_add_fuzzer(tuning_table PARSERS schedules/tuning/table.cpp schedules/tuning/text_file.cpp)
