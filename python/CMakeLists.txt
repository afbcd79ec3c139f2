find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

set(package ${CMAKE_CURRENT_BINARY_DIR}/halograd)

nanobind_add_module(halograd_native NB_STATIC NB_SUPPRESS_WARNINGS NOMINSIZE NB_DOMAIN halograd
  native/arguments.cpp
  native/batches.cpp
  native/derivatives.cpp
  native/graphs.cpp
  native/layout.cpp
  native/module.cpp
  native/needs.cpp
  native/numpy_host.cpp
  native/symbolic.cpp
  native/torch_call.cpp
  native/torch_cuda.cpp
  native/torch_host.cpp
  native/torch_programs.cpp
  native/torch_shortcut.cpp)
target_link_libraries(halograd_native PRIVATE halograd_tuner halograd_internal)
target_compile_options(halograd_native PRIVATE -O2)
_halograd_compile_by_folder(halograd_native)
# Another copy of the runtime in the process must not take over parts of this one.
target_link_options(halograd_native PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(halograd_native PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package})
target_compile_options(nanobind-static PRIVATE -w)

# With links to the sources beside the extension, the build tree can be imported.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
  halograd/*.py halograd/*.pyi halograd/py.typed)
foreach(source IN LISTS sources)
  cmake_path(GET source PARENT_PATH folder)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${source} ${CMAKE_CURRENT_BINARY_DIR}/${source} SYMBOLIC)
  install(FILES ${source} DESTINATION ${folder} COMPONENT python EXCLUDE_FROM_ALL)
endforeach()

# As a wheel's entry point does, this lets torch.compile find the backend.
set(metadata ${CMAKE_CURRENT_BINARY_DIR}/halograd_build_tree-0.dist-info)
file(CONFIGURE OUTPUT ${metadata}/METADATA CONTENT "Metadata-Version: 2.1\nName: halograd-build-tree\nVersion: 0\n")
file(CONFIGURE OUTPUT ${metadata}/entry_points.txt
  CONTENT "[torch_dynamo_backends]\nhalograd = halograd.torch._backend:backend\n")

add_custom_command(OUTPUT ${package}/ops.pyi
  COMMAND Python::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/write_stubs.py ${package}
  DEPENDS halograd_native write_stubs.py halograd/_signatures.py
  COMMENT "Writing the ops' type stubs")
add_custom_target(halograd_python ALL DEPENDS ${package}/ops.pyi)

install(TARGETS halograd_native LIBRARY DESTINATION halograd COMPONENT python EXCLUDE_FROM_ALL)
install(FILES ${package}/ops.pyi DESTINATION halograd COMPONENT python EXCLUDE_FROM_ALL)

# The runtime looks for this pack beside the extension. The link dangles until the pack is built.
set(cuda_pack ${PROJECT_BINARY_DIR}/halograd.cuda.hgpack)
file(CREATE_LINK ${cuda_pack} ${package}/halograd.cuda.hgpack SYMBOLIC)
if(cuda IN_LIST HALOGRAD_DEVICES)
  add_dependencies(halograd_python halograd_library_cuda_pack)
  install(FILES ${cuda_pack} DESTINATION halograd COMPONENT python EXCLUDE_FROM_ALL)
endif()

add_subdirectory(sdk)
