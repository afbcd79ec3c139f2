halograd_add_test(api_tests
  SOURCES blocks_test.cpp c_api_test.cpp derivatives_test.cpp errors_test.cpp files_test.cpp inference_test.cpp
          limits_test.cpp numbers_test.cpp plans_test.cpp second_order_test.cpp statistics_test.cpp
          tape_test.cpp tensor_test.cpp threads_test.cpp
  LIBRARIES halograd_test_patterns Threads::Threads)
if(TARGET fashion_mnist_parts)
  target_sources(api_tests PRIVATE demo_test.cpp)
  target_link_libraries(api_tests PRIVATE fashion_mnist_parts)
endif()

# Programs of their own: one replaces operator new, one reaches inside, and one hides library ops.
halograd_add_test(memory_tests SOURCES memory_test.cpp LIBRARIES halograd_test_patterns)
halograd_add_test(cpu_limits_tests SOURCES cpu_limits_test.cpp LIBRARIES halograd_internal)
halograd_add_ops(namesakes SOURCES namesake_ops.cpp DTYPES f64 NO_PACK)
halograd_add_test(namesake_tests
  SOURCES namesake_test.cpp no_device_test.cpp LIBRARIES namesakes halograd_test_patterns)
halograd_add_ops(masked_ops SOURCES masked_ops.cpp DTYPES f64 NO_PACK)
halograd_add_test(masked_tests SOURCES masked_test.cpp LIBRARIES masked_ops halograd_test_patterns)

# These need a device and its pack, so `./dev gpu` builds and runs them.
add_executable(device_tests EXCLUDE_FROM_ALL device_calls_test.cpp device_tensor_test.cpp)
target_link_libraries(device_tests PRIVATE Catch2::Catch2WithMain halograd_test_patterns Threads::Threads)
target_compile_options(device_tests PRIVATE -O0)
_halograd_compile_by_folder(device_tests)
target_include_directories(device_tests PRIVATE ${PROJECT_SOURCE_DIR})
set_target_properties(device_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

# Linked statically, where two runtimes' weak symbols would merge.
set(halide_runtime ${CMAKE_CURRENT_BINARY_DIR}/halide_runtime.o)
add_custom_command(OUTPUT ${halide_runtime}
  COMMAND halograd_copies_generator -r halide_runtime -e object -o . target=host
  VERBATIM)
halograd_add_test(other_halide_tests SOURCES other_halide_test.cpp ${halide_runtime}
  LIBRARIES halograd::runtime_static Threads::Threads ${CMAKE_DL_LIBS})

add_executable(c_program c_program.c)
target_link_libraries(c_program PRIVATE halograd::runtime)
set_target_properties(c_program PROPERTIES C_STANDARD 99 C_STANDARD_REQUIRED ON C_EXTENSIONS OFF
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_test(NAME c_program COMMAND c_program)

add_test(NAME runtime_linkage
  COMMAND ${CMAKE_COMMAND} -DLIBRARY=$<TARGET_FILE:halograd_runtime> -DNM=${CMAKE_NM}
          -P ${CMAKE_CURRENT_SOURCE_DIR}/check_linkage.cmake)
