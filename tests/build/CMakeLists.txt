# What users do with the build: install it, build ops against it, and run it on other processors.
halograd_add_test(embedding_test
  SOURCES embedding_test.cpp packs_test.cpp
  LIBRARIES halograd::runtime ${CMAKE_DL_LIBS})
target_compile_definitions(embedding_test PRIVATE
  EXAMPLE_PACK="${PROJECT_BINARY_DIR}/examples/custom_op/my_ops.hgpack")
add_dependencies(embedding_test my_ops_pack)

halograd_add_ops(plain_test_ops SOURCES plain_ops.cpp TUNING plain_tuning.txt NO_PACK)
halograd_add_test(plain_test SOURCES plain_test.cpp LIBRARIES plain_test_ops halograd::runtime)

halograd_add_test(compile_test SOURCES compile_test.cpp LIBRARIES halograd_compiler)
target_compile_definitions(compile_test PRIVATE SCRATCH="${CMAKE_CURRENT_BINARY_DIR}/compiled")

halograd_add_script_test(install test_install)
set_tests_properties(install PROPERTIES FIXTURES_SETUP installed FIXTURES_REQUIRED "")
foreach(script author_errors docs fetch_content kernels other_processors package tuner)
  halograd_add_script_test(${script} test_${script})
endforeach()
set_tests_properties(tuner PROPERTIES LABELS full)
# These build all of halograd again.
set_tests_properties(other_processors fetch_content PROPERTIES
  LABELS full SKIP_REGULAR_EXPRESSION "OK \\(skipped=")
