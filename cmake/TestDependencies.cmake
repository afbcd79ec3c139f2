# Catch2 and Google Benchmark.

include_guard(GLOBAL)
include(${CMAKE_CURRENT_LIST_DIR}/Dependencies.cmake)

# conda-forge's builds need the newer libstdc++ beside them, on the link path and the rpath.
function(_halograd_use_bundled_libstdcxx target package_dir)
  cmake_path(SET library_dir NORMALIZE ${package_dir}/../..)
  if(EXISTS ${library_dir}/../conda-meta)
    target_link_directories(${target} INTERFACE ${library_dir})
  endif()
endfunction()

if(HALOGRAD_BUILD_TESTS)
  _halograd_find_or_fetch(Catch2 3 catchorg/Catch2 v3.8.1
    18b3f70ac80fccc340d8c6ff0f339b2ae64944782f8d2fca2bd705cf47cadb79)
  _halograd_use_bundled_libstdcxx(Catch2::Catch2 "${Catch2_DIR}")
endif()

if(HALOGRAD_BUILD_BENCHMARKS)
  set(BENCHMARK_ENABLE_TESTING OFF)
  set(BENCHMARK_ENABLE_INSTALL OFF)
  set(BENCHMARK_ENABLE_WERROR OFF)
  _halograd_find_or_fetch(benchmark 1.7 google/benchmark v1.9.4
    b334658edd35efcf06a99d9be21e4e93e092bd5f95074c1673d5c8705d95c104)
  _halograd_use_bundled_libstdcxx(benchmark::benchmark "${benchmark_DIR}")
endif()
