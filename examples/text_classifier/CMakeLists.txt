cmake_minimum_required(VERSION 3.28)
project(text_classifier C)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import halograd; print(halograd.cmake_module_path(), end='')"
  OUTPUT_VARIABLE CMAKE_MODULE_PATH COMMAND_ERROR_IS_FATAL ANY)
include(HalogradModels)

halograd_add_model(classifier SCRIPT export_minilm.py)
add_executable(finetune finetune.c)
target_link_libraries(finetune PRIVATE classifier)
