# What halograd.load needs to build a pack, as the folder _sdk of the Python package.
set(root ${PROJECT_SOURCE_DIR})
set(sdk halograd/_sdk)

# Installs SOURCE as DESTINATION/<its name>, and links it there in the build tree's package.
function(_halograd_ship source destination)
  cmake_path(GET source FILENAME name)
  set(folder ${PROJECT_BINARY_DIR}/python/${destination})
  file(MAKE_DIRECTORY ${folder})
  file(CREATE_LINK ${source} ${folder}/${name} SYMBOLIC)
  if(IS_DIRECTORY ${source})
    install(DIRECTORY ${source} DESTINATION ${destination} COMPONENT python EXCLUDE_FROM_ALL)
  else()
    install(FILES ${source} DESTINATION ${destination} COMPONENT python EXCLUDE_FROM_ALL)
  endif()
endfunction()

_halograd_ship(${CMAKE_CURRENT_SOURCE_DIR}/project/CMakeLists.txt ${sdk})
foreach(part ops runtime schedules)
  _halograd_ship(${root}/${part}/include ${sdk}/${part})
endforeach()
# An exported model is built from these, for its own processor.
foreach(part base compiled device model packs plan shapes tensor)
  _halograd_ship(${root}/runtime/${part} ${sdk}/runtime)
endforeach()
_halograd_ship(${CMAKE_CURRENT_SOURCE_DIR}/model ${sdk})
_halograd_ship(${root}/ops/ir ${sdk}/ops)
foreach(table cpu gpu)
  _halograd_ship(${root}/schedules/tuning/${table}.txt ${sdk}/schedules/tuning)
endforeach()
_halograd_ship(${root}/NOTICES.md halograd)
foreach(file HalogradGenerators.cmake HalogradModels.cmake HalogradOps.cmake pack_index.cpp.in)
  _halograd_ship(${root}/cmake/${file} ${sdk}/cmake)
endforeach()

install(TARGETS halograd_compile halograd_compiler halograd_generator DESTINATION ${sdk}/lib COMPONENT python EXCLUDE_FROM_ALL)
set(lib ${PROJECT_BINARY_DIR}/python/${sdk}/lib)
file(MAKE_DIRECTORY ${lib})
set(links "")
foreach(target halograd_compile halograd_compiler halograd_generator)
  get_target_property(type ${target} TYPE)
  set(link ${lib}/${CMAKE_${type}_PREFIX}${target}${CMAKE_${type}_SUFFIX})
  add_custom_command(
    OUTPUT ${link}
    COMMAND ${CMAKE_COMMAND} -E create_symlink $<TARGET_FILE:${target}> ${link}
    DEPENDS ${target}
    VERBATIM)
  list(APPEND links ${link})
endforeach()
add_custom_target(halograd_sdk DEPENDS ${links})
add_dependencies(halograd_python halograd_sdk)
