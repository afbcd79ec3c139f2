# The compiler as a library: the DSL, autodiff, the schedules and compile().
set(root ${PROJECT_SOURCE_DIR})

# Halide's header is out of their reach.
file(GLOB front_sources CONFIGURE_DEPENDS
  ${root}/ops/ir/*.cpp ${root}/ops/dsl/*.cpp ${root}/autodiff/*.cpp
  ${root}/schedules/partition/*.cpp ${root}/schedules/tuning/*.cpp process/*.cpp)
list(REMOVE_ITEM front_sources ${root}/ops/dsl/plain.cpp)
add_library(halograd_compiler_front OBJECT ${front_sources}
  candidates.cpp
  compile.cpp
  emit.cpp
  emit_c_api.cpp
  emit_cpp_api.cpp
  generator_main.cpp
  kernel_builder.cpp
  kernel_cache.cpp
  options.cpp
  orders.cpp
  plan_op.cpp)

# These include Halide.h, which is precompiled once.
file(GLOB passes CONFIGURE_DEPENDS ${root}/schedules/passes/*.cpp)
file(GLOB back_sources CONFIGURE_DEPENDS ${root}/ops/math/*.cpp ${root}/schedules/*.cpp
  ${root}/schedules/lowering/*.cpp ${root}/schedules/cpu/*.cpp ${root}/schedules/gpu/*.cpp)
add_library(halograd_compiler SHARED ${back_sources} ${passes} ${root}/ops/dsl/plain.cpp
  copy_kernels.cpp
  device_kernels.cpp
  halide_generator.cpp
  kernel_store.cpp
  targets.cpp)
add_library(halograd::compiler ALIAS halograd_compiler)
target_link_libraries(halograd_compiler PRIVATE halograd_compiler_front $<BUILD_INTERFACE:Halide::Halide> ${CMAKE_DL_LIBS})
target_precompile_headers(halograd_compiler PRIVATE <Halide.h>)
_halograd_compile_by_folder(halograd_compiler_front halograd_compiler)

# The store of kernels cannot see lowering passes in a pipeline, so it is given their files' hashes.
set(hashes "")
set(device_hashes "")
foreach(pass IN LISTS passes ITEMS ${root}/ops/math/rare_branch.cpp ${root}/schedules/passes/let_tracker.h
  ${root}/generators/halide_generator.cpp)
  if(pass MATCHES "/kept_stage")  # Only programs have it, and their kernels pass the store by.
    continue()
  endif()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${pass})
  file(SHA256 ${pass} hash)
  if(pass MATCHES "/(gpu|device)_[^/]*$")
    string(APPEND device_hashes ${hash})
  else()
    string(APPEND hashes ${hash})
  endif()
endforeach()
set_source_files_properties(kernel_store.cpp PROPERTIES COMPILE_DEFINITIONS HG_PASSES_HASH="${hashes}")
set_source_files_properties(device_kernels.cpp PROPERTIES COMPILE_DEFINITIONS HG_PASSES_HASH="${device_hashes}")

add_library(halograd_generator STATIC main.cpp)
add_library(halograd::generator ALIAS halograd_generator)
target_link_libraries(halograd_generator PUBLIC halograd_compiler)
target_compile_features(halograd_generator PUBLIC cxx_std_20)

# The compiler as a program, for the Python package.
add_executable(halograd_compile EXCLUDE_FROM_ALL main.cpp)
target_link_libraries(halograd_compile PRIVATE halograd_compiler)
set_target_properties(halograd_compile PROPERTIES INSTALL_RPATH $ORIGIN)

foreach(target halograd_compile halograd_compiler_front halograd_compiler halograd_generator)
  target_include_directories(${target}
    PRIVATE ${root} ${root}/runtime/include
    PUBLIC $<BUILD_INTERFACE:${root}/ops/include> $<BUILD_INTERFACE:${root}/schedules/include>)
  # Halide and LLVM take nearly all of a generator's time, so optimizing ours only slows the build.
  target_compile_options(${target} PRIVATE -O0)
endforeach()
