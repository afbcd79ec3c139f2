halograd_add_test(tuning_test
  SOURCES calls_test.cpp knobs_test.cpp search_test.cpp table_test.cpp
  LIBRARIES halograd_commands halograd_internal halograd_compiler)
