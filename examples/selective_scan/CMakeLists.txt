cmake_minimum_required(VERSION 3.25)
project(mamba LANGUAGES CXX)
enable_testing()

if(NOT TARGET halograd::runtime)
  find_package(halograd REQUIRED)
endif()
halograd_add_ops(mamba SOURCES selective_scan.cpp)
