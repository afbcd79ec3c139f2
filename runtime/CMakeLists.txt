add_library(halograd_headers INTERFACE)
add_library(halograd::headers ALIAS halograd_headers)
target_include_directories(halograd_headers INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_compile_features(halograd_headers INTERFACE cxx_std_20)

set(copies ${CMAKE_CURRENT_BINARY_DIR}/copies)
_halograd_generator(generator halograd_copies ${CMAKE_CURRENT_SOURCE_DIR}/core/no_ops.cpp ${copies}_generator)
_halograd_generate(${generator} ${copies}
  OPTIONS --emit copies --name copy_kernels
  COMMENT "Compiling the copy kernels")

set(device_sources
  device/assertions.cpp
  device/block_cache.cpp
  device/cuda_backend.cpp
  device/device_scope.cpp
  device/devices.cpp
  device/kernel_context.cpp
  device/opencl_backend.cpp
  device/verdicts.cpp)

# The runtime with no ops.
add_library(halograd_core STATIC
  ${copies}.cpp
  ${copies}.o
  api/c_api.cpp
  api/calls.cpp
  api/op.cpp
  api/text.cpp
  core/binding.cpp
  core/binding_placement.cpp
  core/binding_scalars.cpp
  core/blocks.cpp
  core/bound_call.cpp
  core/call_cache.cpp
  core/call_plan.cpp
  core/copy.cpp
  core/cpu_limits.cpp
  core/deliveries.cpp
  core/derivatives.cpp
  core/device_packs.cpp
  core/fit.cpp
  core/form_choice.cpp
  core/forward.cpp
  core/frame.cpp
  core/geometry.cpp
  core/isa.cpp
  core/kernel_call.cpp
  core/memory.cpp
  core/pack_file.cpp
  core/pieces.cpp
  core/plan.cpp
  core/planner.cpp
  core/prepared_call.cpp
  core/profile.cpp
  core/registry.cpp
  core/request.cpp
  core/shorthands.cpp
  core/sorting.cpp
  core/strided.cpp
  core/symbolic.cpp
  core/tensor.cpp
  core/tensor_layout.cpp
  core/thread_pool.cpp
  core/transfer.cpp
  ${device_sources}
  tape/composite.cpp
  tape/decompose.cpp
  tape/dimensions.cpp
  tape/record_op.cpp
  tape/tape.cpp
  tape/trace.cpp
  tape/views.cpp)
add_library(halograd::core ALIAS halograd_core)
target_include_directories(halograd_core PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(halograd_core PUBLIC halograd::headers PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_compile_options(halograd_core PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O2> -ffunction-sections -fdata-sections)
# These run once for each kind of call, or beside a driver, so their size counts for more than their speed.
set_source_files_properties(
  api/text.cpp core/binding.cpp core/binding_placement.cpp core/bound_call.cpp core/cpu_limits.cpp
  core/pack_file.cpp core/registry.cpp core/symbolic.cpp tape/decompose.cpp tape/dimensions.cpp
  tape/composite.cpp tape/trace.cpp core/device_packs.cpp core/transfer.cpp ${device_sources}
  PROPERTIES COMPILE_OPTIONS $<$<NOT:$<CONFIG:Debug>>:-Os>)
set_source_files_properties(api/c_api.cpp PROPERTIES COMPILE_DEFINITIONS HALOGRAD_VERSION="${PROJECT_VERSION}")
# Packs may stand after it on the link line.
target_link_options(halograd_core INTERFACE LINKER:--undefined=hg_register_pack LINKER:--gc-sections)
set_target_properties(halograd_core PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)

add_library(halograd_runtime_static INTERFACE)
add_library(halograd::runtime_static ALIAS halograd_runtime_static)
target_link_libraries(halograd_runtime_static INTERFACE halograd_library halograd_core)

add_library(halograd_runtime SHARED core/no_ops.cpp)
add_library(halograd::runtime ALIAS halograd_runtime)
target_link_libraries(halograd_runtime
  PUBLIC halograd::headers
  PRIVATE $<BUILD_INTERFACE:halograd_library> $<BUILD_INTERFACE:$<LINK_LIBRARY:WHOLE_ARCHIVE,halograd_core>>)
target_include_directories(halograd_runtime SYSTEM INTERFACE
  $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/ops/halograd_library.pack/include>)
# The pool's threads run its code until the process ends, so dlclose() must leave it mapped.
target_link_options(halograd_runtime PRIVATE LINKER:-z,nodelete
  LINKER:--no-undefined LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(halograd_runtime PROPERTIES OUTPUT_NAME halograd
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

# The same code with its internal headers in reach, for the command and the tests.
add_library(halograd_internal INTERFACE)
target_link_libraries(halograd_internal INTERFACE halograd_runtime_static)
target_include_directories(halograd_internal INTERFACE ${PROJECT_SOURCE_DIR})

add_subdirectory(tuner)
if(HALOGRAD_BUILD_COMMAND)
  add_subdirectory(check)
  add_subdirectory(cli)
endif()
