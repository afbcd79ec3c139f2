# halograd.load configures this project to build SOURCE into PACK.hgpack, with the table TUNING if any.
cmake_minimum_required(VERSION 3.28)
project(halograd_pack LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(HALOGRAD_TARGET host)
set(sdk ${CMAKE_CURRENT_SOURCE_DIR})

add_library(halograd::headers INTERFACE IMPORTED)
target_include_directories(halograd::headers INTERFACE ${sdk}/runtime/include)

add_library(halograd::compiler SHARED IMPORTED)
set_target_properties(halograd::compiler PROPERTIES IMPORTED_LOCATION ${sdk}/lib/libhalograd_compiler.so)

add_library(halograd::generator STATIC IMPORTED)
set_target_properties(halograd::generator PROPERTIES IMPORTED_LOCATION ${sdk}/lib/libhalograd_generator.a)
target_include_directories(halograd::generator INTERFACE ${sdk}/ops/include ${sdk}/schedules/include)
target_link_libraries(halograd::generator INTERFACE halograd::compiler halograd::headers)

set_property(GLOBAL PROPERTY HALOGRAD_TUNING_DIR ${sdk}/schedules/tuning)
include(cmake/HalogradOps.cmake)
halograd_add_ops(${PACK} SOURCES ${SOURCE} TUNING ${TUNING})
