halograd_add_ops(choices SOURCES choices_ops.cpp DTYPES f32 TUNING choices.txt NO_PACK)
halograd_add_test(tuning_test
  SOURCES calls_test.cpp choices_test.cpp knobs_test.cpp search_test.cpp table_test.cpp
  LIBRARIES choices halograd_commands halograd_internal halograd_compiler)
