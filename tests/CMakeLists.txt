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
  add_test(NAME ${name} COMMAND ${name})
endfunction()

add_subdirectory(api)
add_subdirectory(build)
add_subdirectory(checks)
add_subdirectory(reference)
add_subdirectory(search)
