add_library(halograd_headers INTERFACE)
add_library(halograd::headers ALIAS halograd_headers)
target_include_directories(halograd_headers INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_compile_features(halograd_headers INTERFACE cxx_std_20)

set(copies ${CMAKE_CURRENT_BINARY_DIR}/copies)
_halograd_generator(generator halograd_copies ${CMAKE_CURRENT_SOURCE_DIR}/no_ops.cpp ${copies}_generator)
_halograd_generate(${generator} ${copies}
  OPTIONS --emit copies --name copy_kernels
  COMMENT "Compiling the copy kernels")

# These run once for each kind of call, or beside a driver, so their size counts for more than their speed.
file(GLOB seldom_run CONFIGURE_DEPENDS device/*.cpp model/*.cpp packs/*.cpp program/*.cpp shapes/*.cpp)
list(FILTER seldom_run EXCLUDE REGEX binding_scalars)
foreach(name IN ITEMS call/call_plan plan/bands plan/block_cuts plan/blocks plan/moves plan/pairs plan/pieces
    plan/plan_log plan/planner tape/streamed_vjp)
  list(APPEND seldom_run ${CMAKE_CURRENT_SOURCE_DIR}/${name}.cpp)
endforeach()
add_library(halograd_seldom_run OBJECT ${seldom_run})
set(for_size $<$<NOT:$<CONFIG:Debug>>:-Os>)
set_source_files_properties(api/text.cpp base/cpu_limits.cpp plan/transfer.cpp PROPERTIES COMPILE_OPTIONS ${for_size})

# The runtime with no ops.
file(GLOB sources CONFIGURE_DEPENDS */*.cpp)
list(APPEND sources ${copies}.cpp ${copies}.o ${PROJECT_SOURCE_DIR}/ops/ir/math_functions.cpp)
set_property(GLOBAL PROPERTY HALOGRAD_RUNTIME_SOURCES ${sources})
list(REMOVE_ITEM sources ${seldom_run})
add_library(halograd_core STATIC ${sources} $<TARGET_OBJECTS:halograd_seldom_run>)
add_library(halograd::core ALIAS halograd_core)
foreach(target halograd_core halograd_seldom_run)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${target} PUBLIC halograd::headers PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
  target_compile_options(${target} PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O2> -ffunction-sections -fdata-sections)
  set_target_properties(${target} PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  _halograd_compile_by_folder(${target})
endforeach()
target_compile_options(halograd_seldom_run PRIVATE ${for_size})
set_source_files_properties(api/c_api.cpp PROPERTIES COMPILE_DEFINITIONS HALOGRAD_VERSION="${PROJECT_VERSION}")
# Packs may stand after it on the link line.
target_link_options(halograd_core INTERFACE LINKER:--undefined=hg_register_pack LINKER:--gc-sections)

add_library(halograd_runtime_static INTERFACE)
add_library(halograd::runtime_static ALIAS halograd_runtime_static)
target_link_libraries(halograd_runtime_static INTERFACE halograd_library halograd_core)

add_library(halograd_runtime SHARED no_ops.cpp)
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
