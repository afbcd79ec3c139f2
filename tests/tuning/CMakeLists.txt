halograd_add_test(tuning_test
  SOURCES calls_test.cpp knobs_test.cpp search_test.cpp table_test.cpp
  LIBRARIES halograd_commands halograd_internal halograd_compiler)
target_compile_definitions(tuning_test PRIVATE RELEASED_TABLE="${CMAKE_CURRENT_SOURCE_DIR}/released_table.txt")
