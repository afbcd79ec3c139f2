halograd_add_test(library_checks_test
  SOURCES command_test.cpp library_test.cpp reference_test.cpp sample_test.cpp
  LIBRARIES halograd_commands halograd_internal nlohmann_json::nlohmann_json)

# In full it takes minutes, so it must not start last.
set_tests_properties(library_checks_test PROPERTIES COST 1000)

# A program of its own, since some of these ops are wrong on purpose.
halograd_add_ops(checks_test_ops SOURCES fused_ops.cpp planted_ops.cpp NO_PACK)
halograd_add_test(user_checks_test
  SOURCES user_ops_test.cpp
  LIBRARIES halograd_commands halograd_internal checks_test_ops)
