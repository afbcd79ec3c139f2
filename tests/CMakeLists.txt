include(${PROJECT_SOURCE_DIR}/cmake/TestDependencies.cmake)

# halograd_add_test(NAME SOURCES file... LIBRARIES target...): one Catch2 program, as one ctest test.
function(halograd_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${ARG_SOURCES})
  target_link_libraries(${name} PRIVATE Catch2::Catch2WithMain ${ARG_LIBRARIES})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
  # The kernels do the work, so optimizing the tests only slows the build.
  target_compile_options(${name} PRIVATE -O0)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  _halograd_compile_by_folder(${name})
  add_test(NAME ${name} COMMAND ${name})
endfunction()

# halograd_add_script_test(NAME MODULE [VARIABLE=value...]): a unittest module of this folder, which
# may use the installed package through build/support.py.
find_package(Python3 3.9 REQUIRED COMPONENTS Interpreter)
function(halograd_add_script_test name module)
  add_test(NAME ${name} COMMAND ${Python3_EXECUTABLE} -m unittest --verbose ${module})
  set(environment ${ARGN}
    PYTHONDONTWRITEBYTECODE=1 PYTHONPATH=${PROJECT_SOURCE_DIR}:${PROJECT_SOURCE_DIR}/tests/build
    HG_BUILD=${PROJECT_BINARY_DIR} HG_SCRATCH=${PROJECT_BINARY_DIR}/tests/build/scratch
    HG_CMAKE=${CMAKE_COMMAND} HG_CTEST=${CMAKE_CTEST_COMMAND} HG_GENERATOR=${CMAKE_GENERATOR}
    HG_MAKE=${CMAKE_MAKE_PROGRAM} HG_HALIDE_DIR=${Halide_DIR} CLI11_DIR=${CLI11_DIR}
    nlohmann_json_DIR=${nlohmann_json_DIR})
  set_tests_properties(${name} PROPERTIES FIXTURES_REQUIRED installed
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} ENVIRONMENT "${environment}" TIMEOUT 3000)
endfunction()

# halograd_add_skipped_test(NAME WHY): stands in ctest's report for tests that this machine cannot run.
function(halograd_add_skipped_test name why)
  add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} -E echo "skipped: ${why}")
  set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION skipped)
endfunction()

add_subdirectory(api)
add_subdirectory(build)
add_subdirectory(checks)
add_subdirectory(compatibility)
add_subdirectory(reference)
add_subdirectory(sanitizers)
add_subdirectory(fuzz)
add_subdirectory(gpu)
add_subdirectory(search)
add_subdirectory(tuning)
