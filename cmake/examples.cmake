# Each examples/NAME.c becomes bin/NAME.

file(GLOB example_sources CONFIGURE_DEPENDS examples/*.c)
foreach(source ${example_sources})
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE zcoll Threads::Threads m)
endforeach()
