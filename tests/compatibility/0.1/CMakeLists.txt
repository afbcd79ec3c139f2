cmake_minimum_required(VERSION 3.28)
project(written_for_0_1 LANGUAGES C CXX)
enable_testing()

find_package(halograd 0.1 REQUIRED)
halograd_add_ops(old_ops SOURCES ops.cpp DTYPES f32 TUNING tuning.txt NAMESPACE old)

add_executable(from_cpp main.cpp)
target_link_libraries(from_cpp PRIVATE old_ops halograd::runtime)
add_test(NAME from_cpp COMMAND from_cpp)

add_executable(from_c main.c)
set_target_properties(from_c PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_link_libraries(from_c PRIVATE old_ops halograd::runtime)
add_test(NAME from_c COMMAND from_c)

add_test(NAME search COMMAND halograd::cli search --calls 300 --pack old_ops.hgpack)
