halograd_add_ops(everyday_ops SOURCES pairs.cpp pointwise.cpp products.cpp recurrences.cpp DTYPES f32 i64)

# Only the benchmark and the full suite wait for these kernels.
add_test(NAME everyday_ops_build COMMAND ${CMAKE_COMMAND} --build ${PROJECT_BINARY_DIR} --target everyday_ops_pack)
set_tests_properties(everyday_ops_build PROPERTIES LABELS full FIXTURES_SETUP everyday_ops RUN_SERIAL ON)
set_tests_properties(everyday_ops_checks PROPERTIES LABELS full FIXTURES_REQUIRED everyday_ops)
