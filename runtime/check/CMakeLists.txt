# Only the runtime's headers are taken from it here. Programs link it through halograd_internal.
add_library(halograd_check STATIC
  arithmetic.cpp
  array.cpp
  bad_calls.cpp
  check.cpp
  derivatives.cpp
  expect.cpp
  finite_differences.cpp
  forms.cpp
  graph_evaluator.cpp
  guard_pages.cpp
  inference.cpp
  isolation.cpp
  kernels.cpp
  odd_attributes.cpp
  placement.cpp
  plain_reference.cpp
  reference.cpp
  refusals.cpp
  reproducibility.cpp
  routes.cpp
  sample.cpp
  search.cpp
  shapes.cpp
  size_expression.cpp)
target_include_directories(halograd_check PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(halograd_check PUBLIC halograd::headers)
target_compile_options(halograd_check PRIVATE -O1)
set_source_files_properties(arithmetic.cpp array.cpp graph_evaluator.cpp PROPERTIES COMPILE_OPTIONS -O2)
