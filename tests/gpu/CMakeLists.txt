# `./dev gpu` builds and runs what needs a device's pack. ctest runs only the double's own tests.
add_library(ptx_interpreter STATIC
  ptx/conversions.cpp
  ptx/decode.cpp
  ptx/integers.cpp
  ptx/launch.cpp
  ptx/memory.cpp
  ptx/opcode.cpp
  ptx/reals.cpp
  ptx/syntax.cpp)
target_include_directories(ptx_interpreter PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_options(ptx_interpreter PRIVATE -O2 -ffp-contract=off -frounding-math)
set_target_properties(ptx_interpreter PROPERTIES CXX_VISIBILITY_PRESET hidden)

add_library(driver_double SHARED
  driver_double/contexts.cpp
  driver_double/graphs.cpp
  driver_double/kernels.cpp
  driver_double/memory.cpp
  driver_double/state.cpp)
target_link_libraries(driver_double PRIVATE ptx_interpreter)
target_compile_options(driver_double PRIVATE -O1)
# In a folder of its own, so that no other program takes it for the driver.
set_target_properties(driver_double PROPERTIES OUTPUT_NAME cuda SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/driver_double)

_halograd_compile_by_folder(ptx_interpreter driver_double)

halograd_add_test(driver_double_tests
  SOURCES driver_double_test.cpp interpreter_test.cpp LIBRARIES driver_double ptx_interpreter)

add_executable(cuda_host_tests EXCLUDE_FROM_ALL
  capture_test.cpp errors_test.cpp launches_test.cpp streams_test.cpp)
target_link_libraries(cuda_host_tests PRIVATE driver_double Threads::Threads)
add_executable(no_driver_tests EXCLUDE_FROM_ALL no_driver_test.cpp)
foreach(program cuda_host_tests no_driver_tests)
  target_link_libraries(${program} PRIVATE halograd::runtime Catch2::Catch2WithMain ${CMAKE_DL_LIBS})
  target_include_directories(${program} PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_options(${program} PRIVATE -O0)
  set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  _halograd_compile_by_folder(${program})
  add_dependencies(${program} halograd_library_cuda_pack)
endforeach()

# It exports some of OpenCL's functions, for the runtime to take instead of the driver's.
add_executable(late_allocation_tests EXCLUDE_FROM_ALL late_allocation_test.cpp)
target_link_libraries(late_allocation_tests PRIVATE halograd_core Catch2::Catch2WithMain ${CMAKE_DL_LIBS})
target_include_directories(late_allocation_tests PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(late_allocation_tests PRIVATE -O0)
set_target_properties(late_allocation_tests PROPERTIES
  ENABLE_EXPORTS ON RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

halograd_add_ops(computed_indices SOURCES computed_indices.cpp DTYPES f32)
