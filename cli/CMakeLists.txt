# These libraries take only the runtime's headers. Programs link it through halograd_internal.
set(root ${PROJECT_SOURCE_DIR})

# The Python package has the tuner too, so it needs none of the command's libraries.
file(GLOB sources CONFIGURE_DEPENDS calls/*.cpp tuner/*.cpp)
add_library(halograd_tuner STATIC EXCLUDE_FROM_ALL ${sources}
  ${root}/generators/process/children.cpp
  ${root}/schedules/tuning/table.cpp
  ${root}/schedules/tuning/text_file.cpp)
target_include_directories(halograd_tuner PUBLIC ${root})
target_link_libraries(halograd_tuner PUBLIC halograd::headers)
# Only these two loop over tensors. Optimizing the others would just slow the build.
target_compile_options(halograd_tuner PRIVATE -O0)
set_source_files_properties(calls/call_data.cpp tuner/contest.cpp PROPERTIES COMPILE_OPTIONS -O1)
_halograd_compile_by_folder(halograd_tuner)

if(NOT HALOGRAD_BUILD_COMMAND)
  return()
endif()
include(${root}/cmake/Dependencies.cmake)
_halograd_find_or_fetch(CLI11 2.1 CLIUtils/CLI11 v2.7.2
  46eef3101da70852ec7af026e09d485ccee81813331c8c6052d39344443b83da)
_halograd_find_or_fetch(nlohmann_json 3.9 nlohmann/json v3.12.0
  4b92eb0c06d10683f7447ce9406cb97cd4b453be18d7279320f7b2f025c10187)
if(NOT TARGET CLI11::CLI11 OR NOT TARGET nlohmann_json::nlohmann_json)
  message(WARNING "The halograd command and the tests TARGET_checks are left out, for want of CLI11 "
                  "and nlohmann_json. Debian has them as libcli11-dev and nlohmann-json3-dev")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS check/*.cpp)
add_library(halograd_check STATIC ${sources})
target_link_libraries(halograd_check PUBLIC halograd_tuner)
target_compile_options(halograd_check PRIVATE -O1)
set_source_files_properties(check/arithmetic.cpp check/array.cpp check/graph_evaluator.cpp
  PROPERTIES COMPILE_OPTIONS -O2)

add_library(halograd_commands STATIC bench.cpp checks.cpp command.cpp explain.cpp explain_call.cpp formula.cpp list.cpp)
target_link_libraries(halograd_commands PUBLIC halograd_check
  PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)
# It only prints, so optimizing it would just slow the build.
target_compile_options(halograd_commands PRIVATE -O0)
_halograd_compile_by_folder(halograd_check halograd_commands)

add_executable(halograd_cli main.cpp)
target_link_libraries(halograd_cli PRIVATE halograd_commands halograd_internal)
add_executable(halograd::cli ALIAS halograd_cli)
set_target_properties(halograd_cli PROPERTIES OUTPUT_NAME halograd)
