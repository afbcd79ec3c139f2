cmake_minimum_required(VERSION 3.25)
project(local_attention LANGUAGES CXX)
enable_testing()

if(NOT TARGET halograd::runtime)
  find_package(halograd REQUIRED)
endif()
halograd_add_ops(local_attention SOURCES windowed_attention.cpp)
