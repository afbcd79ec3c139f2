# The installed package. Its layout is fixed, so that it can be moved.
include(CMakePackageConfigHelpers)

set(package_dir lib/cmake/halograd)
set(library_dir share/halograd/ops)
set(tuning_dir share/halograd/tuning)

set(exported halograd_headers halograd_core halograd_library halograd_runtime halograd_runtime_static)
if(TARGET halograd_cli)
  list(APPEND exported halograd_cli)
endif()
if(TARGET halograd_compiler)
  list(APPEND exported halograd_compiler halograd_generator)
  install(DIRECTORY ops/include/ schedules/include/ DESTINATION include)
  file(GENERATE OUTPUT HalogradHost.cmake INPUT cmake/HalogradHost.cmake.in)
  install(FILES ${PROJECT_BINARY_DIR}/HalogradHost.cmake DESTINATION ${package_dir})
endif()
foreach(target IN LISTS exported)
  string(REPLACE halograd_ "" name ${target})
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name})
endforeach()
install(TARGETS ${exported} EXPORT halogradTargets
  RUNTIME DESTINATION bin LIBRARY DESTINATION lib ARCHIVE DESTINATION lib INCLUDES DESTINATION include)
install(EXPORT halogradTargets NAMESPACE halograd:: DESTINATION ${package_dir})
install(DIRECTORY runtime/include/ ${PROJECT_BINARY_DIR}/ops/halograd_library.pack/include/ DESTINATION include)
install(DIRECTORY ops/library/ DESTINATION ${library_dir})
install(DIRECTORY schedules/tuning/ DESTINATION ${tuning_dir} FILES_MATCHING PATTERN *.txt)
install(FILES NOTICES.md DESTINATION share/doc/halograd)

configure_package_config_file(cmake/halogradConfig.cmake.in halogradConfig.cmake
  INSTALL_DESTINATION ${package_dir} PATH_VARS library_dir tuning_dir)
write_basic_package_version_file(halogradConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
configure_file(cmake/halograd.pc.in halograd.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/halogradConfig.cmake ${PROJECT_BINARY_DIR}/halogradConfigVersion.cmake
              cmake/HalogradModels.cmake cmake/HalogradOps.cmake cmake/HalogradGenerators.cmake cmake/pack_index.cpp.in
        DESTINATION ${package_dir})
install(FILES ${PROJECT_BINARY_DIR}/halograd.pc DESTINATION lib/pkgconfig)
