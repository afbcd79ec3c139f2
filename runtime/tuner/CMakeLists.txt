# Only the runtime's headers are taken from it here. Programs link it through halograd_internal.
add_library(halograd_tuner STATIC EXCLUDE_FROM_ALL
  ../cli/words.cpp
  call_data.cpp
  call_spec.cpp
  contest.cpp
  pack_build.cpp
  processes.cpp
  progress.cpp
  row_tuner.cpp
  search.cpp
  subjects.cpp
  table.cpp
  table_file.cpp
  text_file.cpp
  tune.cpp)
target_include_directories(halograd_tuner PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(halograd_tuner PUBLIC halograd::headers)
# Only these two loop over tensors. Optimizing the others would just slow the build.
target_compile_options(halograd_tuner PRIVATE -O0)
set_source_files_properties(call_data.cpp contest.cpp PROPERTIES COMPILE_OPTIONS -O1)
