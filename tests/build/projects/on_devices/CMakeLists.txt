cmake_minimum_required(VERSION 3.25)
project(on_devices LANGUAGES CXX)
find_package(halograd REQUIRED)

set(example ../../../../examples/custom_op)
halograd_add_ops(my_ops SOURCES ${example}/residual_rms_norm.cpp DTYPES f32 DEVICES cuda opencl)
add_executable(program ${example}/main.cpp)
target_link_libraries(program PRIVATE my_ops halograd::runtime)
