halograd_add_ops(choices SOURCES choices_ops.cpp DTYPES f32 TUNING choices.txt NO_PACK)
halograd_add_test(tuning_test
  SOURCES calls_test.cpp choices_test.cpp knobs_test.cpp search_test.cpp table_test.cpp
  LIBRARIES choices halograd_commands halograd_internal halograd_compiler)

# test_devices.py, which `./dev gpu` runs, writes this table and builds the device's pack.
set(device_table ${CMAKE_CURRENT_BINARY_DIR}/device_table.txt)
if(NOT EXISTS ${device_table})
  file(TOUCH ${device_table})
endif()
halograd_add_ops(device_knobs SOURCES device_ops.cpp DTYPES f32 TUNING ${device_table})
