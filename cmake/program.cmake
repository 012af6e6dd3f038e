# The zcoll program. It sees only the public header.

file(GLOB program_sources CONFIGURE_DEPENDS tools/cli/*.c)
add_executable(zcoll_program ${program_sources})
set_target_properties(zcoll_program PROPERTIES OUTPUT_NAME zcoll)
target_link_libraries(zcoll_program PRIVATE zcoll PkgConfig::ZCOLL_JANSSON Threads::Threads m)
