add_library(halograd_commands STATIC bench.cpp command.cpp explain.cpp formula.cpp)
target_link_libraries(halograd_commands PUBLIC halograd_check halograd_tuner)

add_executable(halograd_cli main.cpp)
target_link_libraries(halograd_cli PRIVATE halograd_commands halograd_internal)
add_executable(halograd::cli ALIAS halograd_cli)
set_target_properties(halograd_cli PROPERTIES OUTPUT_NAME halograd)

# It only prints, so optimizing it would just slow the build.
target_compile_options(halograd_commands PRIVATE -O0)
