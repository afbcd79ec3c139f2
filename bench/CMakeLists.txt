include(${PROJECT_SOURCE_DIR}/cmake/TestDependencies.cmake)
if(NOT TARGET fashion_mnist_parts)
  message(FATAL_ERROR "The benchmarks time the demo's network, so they need HALOGRAD_BUILD_EXAMPLES")
endif()

add_library(halograd_bench_cases STATIC
  chains.cpp
  export_case.cpp
  job.cpp
  random_data.cpp
  small_calls.cpp
  workloads.cpp)
target_link_libraries(halograd_bench_cases PRIVATE $<COMPILE_ONLY:halograd::runtime> nlohmann_json::nlohmann_json)
add_dependencies(halograd_bench_cases halograd_library)

add_executable(halograd_bench limits.cpp main.cpp training_step.cpp turns.cpp)
target_link_libraries(halograd_bench
  PRIVATE halograd_bench_cases fashion_mnist_parts my_ops benchmark::benchmark Threads::Threads)

add_executable(halograd_device_bench device_main.cpp)
target_link_libraries(halograd_device_bench PRIVATE halograd_bench_cases halograd_internal nlohmann_json::nlohmann_json)

set_target_properties(halograd_bench halograd_device_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
# The peak is that of this machine's widest fused multiply-add.
set_source_files_properties(limits.cpp PROPERTIES COMPILE_OPTIONS "-march=native;-ffp-contract=fast")
# Nothing in these is timed, so optimizing them only slows the build.
set_source_files_properties(chains.cpp export_case.cpp workloads.cpp PROPERTIES COMPILE_OPTIONS -O0)

add_subdirectory(user EXCLUDE_FROM_ALL)
