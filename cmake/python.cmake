# The Python extension, and the program for its wheel. Both hold the library, so neither needs
# libzcoll.so.

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

file(GLOB extension_sources CONFIGURE_DEPENDS python/extension/*.c)
Python_add_library(zcoll_extension MODULE ${extension_sources})
# The stable ABI: one wheel serves every Python from 3.11 on.
target_compile_definitions(zcoll_extension PRIVATE Py_LIMITED_API=0x030b0000)
set_target_properties(zcoll_extension PROPERTIES OUTPUT_NAME _native SUFFIX .abi3.so
                      C_VISIBILITY_PRESET hidden)
target_include_directories(zcoll_extension PRIVATE include)
# The objects rather than their archive, which has lost what link-time optimisation needs.
target_link_libraries(zcoll_extension PRIVATE zcoll_objects zcoll_dependencies)
target_link_options(zcoll_extension PRIVATE
                    LINKER:--version-script=${PROJECT_SOURCE_DIR}/python/extension/exports.map)
if(CMAKE_C_COMPILER_ID STREQUAL "GNU" AND CMAKE_BUILD_TYPE STREQUAL "Release")
  target_compile_options(zcoll_extension PRIVATE -flto -fno-plt)
  target_link_options(zcoll_extension PRIVATE -flto=auto)
endif()

if(SKBUILD)
  file(GLOB program_sources CONFIGURE_DEPENDS tools/cli/*.c)
  add_executable(zcoll_wheel_program ${program_sources})
  set_target_properties(zcoll_wheel_program PROPERTIES OUTPUT_NAME zcoll)
  target_link_libraries(zcoll_wheel_program PRIVATE zcoll_static PkgConfig::ZCOLL_JANSSON)

  install(TARGETS zcoll_extension DESTINATION zcoll)
  install(TARGETS zcoll_wheel_program DESTINATION ${SKBUILD_SCRIPTS_DIR})
endif()
