# Everything that runs at build time: the DSL, autodiff, the schedules and the generator adapter.
set(root ${PROJECT_SOURCE_DIR})

add_library(halograd_compiler_front OBJECT
  ${root}/ops/dsl/attributes.cpp
  ${root}/ops/dsl/axes.cpp
  ${root}/ops/dsl/declarations.cpp
  ${root}/ops/dsl/definition.cpp
  ${root}/ops/dsl/determined_axes.cpp
  ${root}/ops/dsl/expressions.cpp
  ${root}/ops/dsl/graph.cpp
  ${root}/ops/dsl/masks.cpp
  ${root}/ops/dsl/math.cpp
  ${root}/ops/dsl/rules.cpp
  ${root}/autodiff/absent_tangents.cpp
  ${root}/autodiff/differentiate.cpp
  ${root}/autodiff/guard_arms.cpp
  ${root}/autodiff/linearize.cpp
  ${root}/autodiff/math_rules.cpp
  ${root}/autodiff/pullbacks.cpp
  ${root}/autodiff/rule_ops.cpp
  ${root}/autodiff/tidy.cpp
  ${root}/autodiff/transpose.cpp
  ${root}/schedules/contraction_forms.cpp
  ${root}/schedules/convolution.cpp
  ${root}/schedules/forms.cpp
  ${root}/schedules/fused_rows.cpp
  ${root}/schedules/gpu_forms.cpp
  ${root}/schedules/kernel_graph.cpp
  ${root}/schedules/knob_table.cpp
  ${root}/schedules/patterns.cpp
  ${root}/schedules/step_axes.cpp
  device_source.cpp
  emit.cpp
  candidates.cpp
  emit_c_api.cpp
  emit_cpp_api.cpp
  generator_main.cpp
  host_cpu.cpp
  kernel_builder.cpp
  kernel_cache.cpp
  programs.cpp
  steps.cpp
  triangles.cpp
  tuning.cpp
  ${root}/runtime/tuner/table.cpp
  ${root}/runtime/tuner/text_file.cpp)

# These include Halide.h, which is precompiled once.
file(GLOB math_sources CONFIGURE_DEPENDS ${root}/ops/math/*.cpp)
add_library(halograd_compiler SHARED
  ${root}/autodiff/halide_adjoints.cpp
  ${root}/autodiff/plain_probe.cpp
  ${root}/ops/dsl/plain.cpp
  ${math_sources}
  ${root}/schedules/adjoint.cpp
  ${root}/schedules/cpu_contraction.cpp
  ${root}/schedules/cpu_depthwise.cpp
  ${root}/schedules/cpu_elementwise.cpp
  ${root}/schedules/cpu_fallback.cpp
  ${root}/schedules/cpu_fused_rows.cpp
  ${root}/schedules/cpu_phases.cpp
  ${root}/schedules/cpu_reduce.cpp
  ${root}/schedules/cpu_scan.cpp
  ${root}/schedules/cpu_scatter.cpp
  ${root}/schedules/cpu_window.cpp
  ${root}/schedules/cpu_winograd.cpp
  ${root}/schedules/gpu_backends.cpp
  ${root}/schedules/gpu_contraction.cpp
  ${root}/schedules/gpu_copy.cpp
  ${root}/schedules/gpu_grid.cpp
  ${root}/schedules/gpu_lanes.cpp
  ${root}/schedules/gpu_memory.cpp
  ${root}/schedules/gpu_reduce.cpp
  ${root}/schedules/gpu_scan.cpp
  ${root}/schedules/gpu_scatter.cpp
  ${root}/schedules/gpu_serial.cpp
  ${root}/schedules/gpu_teams.cpp
  ${root}/schedules/lookahead.cpp
  ${root}/schedules/lowering.cpp
  ${root}/schedules/markers.cpp
  ${root}/schedules/own_schedule.cpp
  ${root}/schedules/packing.cpp
  ${root}/schedules/passes.cpp
  ${root}/schedules/patches.cpp
  ${root}/schedules/plain_halide.cpp
  ${root}/schedules/prefetch.cpp
  ${root}/schedules/promised_reads.cpp
  ${root}/schedules/recentering.cpp
  ${root}/schedules/schedule.cpp
  ${root}/schedules/stages.cpp
  ${root}/schedules/tiles.cpp
  ${root}/schedules/turned_square.cpp
  copy_kernels.cpp
  device_kernels.cpp
  halide_adapter.cpp
  kernel_store.cpp)
# The store of kernels cannot see lowering passes in a pipeline, so it is given their files' hashes.
function(_halograd_define_hash source name)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
  set(hashes "")
  foreach(pass IN LISTS ARGN)
    file(SHA256 ${pass} hash)
    string(APPEND hashes ${hash})
  endforeach()
  set_source_files_properties(${source} PROPERTIES COMPILE_DEFINITIONS ${name}="${hashes}")
endfunction()
_halograd_define_hash(kernel_store.cpp HG_PASSES_HASH
  ${root}/ops/math/rare_branch.cpp ${root}/schedules/markers.cpp ${root}/schedules/passes.cpp)
_halograd_define_hash(device_kernels.cpp HG_DEVICE_PASSES_HASH
  ${root}/schedules/gpu_backends.cpp ${root}/schedules/gpu_lanes.cpp ${root}/schedules/gpu_memory.cpp
  ${root}/generators/device_kernels.cpp ${root}/generators/device_source.cpp)
add_library(halograd::compiler ALIAS halograd_compiler)
target_link_libraries(halograd_compiler PRIVATE halograd_compiler_front $<BUILD_INTERFACE:Halide::Halide> ${CMAKE_DL_LIBS})
target_precompile_headers(halograd_compiler PRIVATE <Halide.h>)

add_library(halograd_generator STATIC main.cpp)
add_library(halograd::generator ALIAS halograd_generator)
target_link_libraries(halograd_generator PUBLIC halograd_compiler)
target_compile_features(halograd_generator PUBLIC cxx_std_20)

foreach(target halograd_compiler_front halograd_compiler halograd_generator)
  target_include_directories(${target}
    PRIVATE ${root} ${root}/runtime/include
    PUBLIC $<BUILD_INTERFACE:${root}/ops/include> $<BUILD_INTERFACE:${root}/schedules/include>)
  # Halide and LLVM take nearly all of a generator's time, so optimizing ours only slows the build.
  target_compile_options(${target} PRIVATE -O0)
endforeach()
