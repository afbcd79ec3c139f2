# A fuzzer for each parser. Without libFuzzer they only replay their corpus.
file(GLOB libraries /usr/lib/llvm-*/lib/clang/*/lib/linux/libclang_rt.fuzzer-${CMAKE_SYSTEM_PROCESSOR}.a)
if(libraries AND TARGET halograd_coverage)
  list(GET libraries 0 engine)
else()
  message(STATUS "The fuzzers only replay their corpus: they need Debian's libclang-rt-14-dev")
  add_library(fuzz_replay STATIC replay.cpp)
  set(engine fuzz_replay)
endif()

function(halograd_add_fuzzer name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "" "SOURCES;LIBRARIES")
  list(TRANSFORM ARG_SOURCES PREPEND ${PROJECT_SOURCE_DIR}/)
  add_executable(fuzz_${name} ${name}.cpp ${ARG_SOURCES})
  target_include_directories(fuzz_${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(fuzz_${name} PRIVATE ${engine} ${ARG_LIBRARIES} halograd_sanitized halograd::headers)
  set_target_properties(fuzz_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  # New inputs go to the first folder.
  set(found ${CMAKE_CURRENT_BINARY_DIR}/${name})
  add_test(NAME fuzz_${name}
    COMMAND sh -c "rm -rf \"$0\" && mkdir \"$0\" && exec \"$@\"" ${found} ${HALOGRAD_SANITIZER_LAUNCHER}
            $<TARGET_FILE:fuzz_${name}> -seed=1 -runs=3000 -verbosity=0 ${found} ${CMAKE_CURRENT_SOURCE_DIR}/corpus/${name})
endfunction()

halograd_add_fuzzer(descriptors)
halograd_add_fuzzer(idx SOURCES examples/fashion_mnist/dataset.cpp LIBRARIES halograd::runtime)
halograd_add_fuzzer(shapes LIBRARIES halograd_sanitized_core)
halograd_add_fuzzer(tuning_table SOURCES runtime/tuner/table.cpp runtime/tuner/text_file.cpp)
