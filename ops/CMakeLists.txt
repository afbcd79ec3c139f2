set_property(GLOBAL PROPERTY HALOGRAD_LIBRARY_DIR ${CMAKE_CURRENT_SOURCE_DIR}/library)
set_property(GLOBAL PROPERTY HALOGRAD_TUNING_DIR ${PROJECT_SOURCE_DIR}/schedules/tuning)
halograd_add_ops(halograd_library LIBRARY OPS ${HALOGRAD_OPS} DTYPES ${HALOGRAD_DTYPES} TUNING ${HALOGRAD_TUNING})

# The runtime loads these on a device's first use, so other programs never pay for them.
foreach(device IN LISTS HALOGRAD_DEVICES)
  if(NOT TARGET halograd_library_${device}_pack)
    message(FATAL_ERROR "HALOGRAD_DEVICES takes cuda and opencl, not ${device}")
  endif()
  set_target_properties(halograd_library_${device}_pack PROPERTIES EXCLUDE_FROM_ALL OFF)
  install(FILES ${PROJECT_BINARY_DIR}/halograd.${device}.hgpack DESTINATION lib)
endforeach()
