# A user's project.  It builds the SOURCES, each with the target at the same
# place in COMPONENTS, as programs with the components' names.
cmake_minimum_required(VERSION 3.17)
project(installed ${LANGUAGES})

find_package(seqmix 9999 QUIET)
if(seqmix_FOUND)
  message(FATAL_ERROR "a later version was found")
endif()
find_package(seqmix QUIET COMPONENTS unknown)
if(seqmix_FOUND)
  message(FATAL_ERROR "an unknown component was found")
endif()
find_package(seqmix 0.1 REQUIRED ${COMPONENTS} OPTIONAL_COMPONENTS unknown)

foreach(component source IN ZIP_LISTS COMPONENTS SOURCES)
  add_executable(${component} ${source})
  target_link_libraries(${component} PRIVATE seqmix::${component})
endforeach()
