# libzcoll: compiled once, linked as zcoll::zcoll (shared) and zcoll::zcoll_static.

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS
     support/*.c messages/*.c collectives/*.c checkpoints/*.c roles/*.c actors/*.c)
include(cmake/kernels.cmake)

add_library(zcoll_objects OBJECT ${library_sources})
set_target_properties(zcoll_objects PROPERTIES POSITION_INDEPENDENT_CODE ON
                      C_VISIBILITY_PRESET hidden)
target_include_directories(zcoll_objects PRIVATE . include)
target_link_libraries(zcoll_objects PRIVATE zcoll_dependencies)
target_compile_options(zcoll_objects PRIVATE -fno-semantic-interposition -fno-plt)
include(cmake/cuda.cmake)

add_library(zcoll SHARED $<TARGET_OBJECTS:zcoll_objects>)
target_link_libraries(zcoll PRIVATE zcoll_dependencies)
target_link_options(zcoll PRIVATE LINKER:-Bsymbolic-functions)
# Before 1.0, each minor version may change the ABI.
set_target_properties(zcoll PROPERTIES VERSION ${PROJECT_VERSION}
                      SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

add_library(zcoll_static STATIC $<TARGET_OBJECTS:zcoll_objects>)
target_link_libraries(zcoll_static INTERFACE ${zcoll_link_flags})
set_target_properties(zcoll_static PROPERTIES OUTPUT_NAME zcoll)

foreach(library zcoll zcoll_static)
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  add_library(zcoll::${library} ALIAS ${library})
endforeach()

# A small collective crosses many files in about 150 ns, so the shared library is optimised as a
# whole. The archive keeps only machine code, because bytecode would tie it to one GCC version.
if(CMAKE_C_COMPILER_ID STREQUAL "GNU" AND CMAKE_BUILD_TYPE STREQUAL "Release"
   AND NOT ZCOLL_SANITIZE)
  target_compile_options(zcoll_objects PRIVATE -flto -ffat-lto-objects)
  target_link_options(zcoll PRIVATE -flto=auto)
  add_custom_command(TARGET zcoll_static POST_BUILD VERBATIM
                     COMMAND ${CMAKE_OBJCOPY} -R .gnu.lto_* -R .gnu.debuglto_*
                             $<TARGET_FILE:zcoll_static>)
endif()
