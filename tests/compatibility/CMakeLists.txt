# The folder 0.1 holds what a user of that release might have. Never edit it to make a test pass.
halograd_add_test(pack_format_test SOURCES pack_format_test.cpp LIBRARIES halograd::headers)

add_library(old_pack_library MODULE 0.1/pack.c)
set_target_properties(old_pack_library PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_custom_command(
  OUTPUT old.hgpack
  COMMAND ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/0.1/seal.py $<TARGET_FILE:old_pack_library> old.hgpack
  DEPENDS old_pack_library 0.1/seal.py
  VERBATIM)
add_custom_target(old_pack ALL DEPENDS old.hgpack)

halograd_add_script_test(release_0_1 test_release)
