cmake_minimum_required(VERSION 3.28)
project(tuned LANGUAGES C CXX)

find_package(halograd REQUIRED)
halograd_add_ops(tuned SOURCES ops.cpp DTYPES f32 TUNING ${TABLE})
add_executable(calls main.cpp)
target_link_libraries(calls PRIVATE tuned halograd::runtime)
