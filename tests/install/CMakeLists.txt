# An outside project. It embeds the sources at ZCOLL_SOURCE, or else finds an installed zcoll.
cmake_minimum_required(VERSION 3.21)
project(consumer LANGUAGES C CXX)

if(ZCOLL_SOURCE)
  add_subdirectory(${ZCOLL_SOURCE} zcoll)
else()
  find_package(zcoll 0.1 REQUIRED)
endif()

configure_file(consumer.c consumer.cpp COPYONLY)
foreach(library zcoll zcoll_static)
  add_executable(c_${library} consumer.c)
  add_executable(cpp_${library} ${PROJECT_BINARY_DIR}/consumer.cpp)
  target_link_libraries(c_${library} PRIVATE zcoll::${library})
  target_link_libraries(cpp_${library} PRIVATE zcoll::${library})
endforeach()
