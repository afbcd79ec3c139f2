add_test(NAME random_calls COMMAND halograd_cli search --calls 40000)
add_test(NAME large_random_calls COMMAND halograd_cli search --large --calls 200)

add_executable(check_graphs check_graphs.cpp)
target_link_libraries(check_graphs PRIVATE halograd_check halograd_core halograd_compiler ${CMAKE_DL_LIBS})
target_compile_options(check_graphs PRIVATE -O0)
set_target_properties(check_graphs PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
halograd_add_script_test(random_programs test_programs
  HG_CHECK_GRAPHS=$<TARGET_FILE:check_graphs> HG_CXX=${CMAKE_CXX_COMPILER})
