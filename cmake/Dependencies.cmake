# Other people's libraries: installed copies where there are any, and else built from source.

include_guard(GLOBAL)
include(FetchContent)

set(HALOGRAD_DOWNLOAD_DIR ${PROJECT_BINARY_DIR}/downloads CACHE PATH "Where source archives are kept")

# Defines the package's targets, unless it is neither installed nor within reach.
function(_halograd_find_or_fetch name oldest repository tag sha256)
  find_package(${name} ${oldest} CONFIG QUIET GLOBAL)
  if(${name}_FOUND)
    return()
  endif()
  set(archive ${HALOGRAD_DOWNLOAD_DIR}/${name}-${tag}.tar.gz)
  if(NOT EXISTS ${archive})
    file(DOWNLOAD https://github.com/${repository}/archive/refs/tags/${tag}.tar.gz ${archive}.partial
      STATUS status INACTIVITY_TIMEOUT 20 TLS_VERIFY ON)
    if(NOT status MATCHES "^0;")
      message(STATUS "${name} is not installed, and its download fails: ${status}")
      return()
    endif()
    file(RENAME ${archive}.partial ${archive})
  endif()
  FetchContent_Declare(${name} URL ${archive} URL_HASH SHA256=${sha256} SYSTEM EXCLUDE_FROM_ALL)
  # Our warnings are not for other people's code.
  get_directory_property(options COMPILE_OPTIONS)
  set_directory_properties(PROPERTIES COMPILE_OPTIONS "")
  FetchContent_MakeAvailable(${name})
  set_directory_properties(PROPERTIES COMPILE_OPTIONS "${options}")
endfunction()
