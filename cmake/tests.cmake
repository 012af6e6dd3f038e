# Each tests/test_*.c is a ctest test. tests/slow_*.c run with `ctest -C slow -L slow`, and
# tests/bench_*.c are only built. All link the static library, so they may use its internals.

enable_testing()
pkg_check_modules(ZCOLL_CMOCKA REQUIRED IMPORTED_TARGET cmocka)

file(GLOB support_sources CONFIGURE_DEPENDS tests/support/*.c)
add_library(zcoll_test_support STATIC ${support_sources})
target_include_directories(zcoll_test_support PUBLIC .)
target_link_libraries(zcoll_test_support PUBLIC zcoll_static zcoll_dependencies
                      PkgConfig::ZCOLL_CMOCKA)
target_compile_definitions(zcoll_test_support PUBLIC
                           ZCOLL_BIN_DIR="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}"
                           ZCOLL_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

file(GLOB test_sources CONFIGURE_DEPENDS tests/test_*.c tests/slow_*.c tests/bench_*.c)
foreach(source ${test_sources})
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_link_libraries(${name} PRIVATE zcoll_test_support)
  if(name MATCHES "^test_")
    add_test(NAME ${name} COMMAND ${name})
    set_tests_properties(${name} PROPERTIES TIMEOUT 300)
  elseif(name MATCHES "^slow_")
    add_test(NAME ${name} COMMAND ${name} CONFIGURATIONS slow)
    set_tests_properties(${name} PROPERTIES TIMEOUT 1800 LABELS slow)
  endif()
endforeach()

foreach(name test_ring_vectors test_cuda_vectors)
  target_link_options(${name} PRIVATE LINKER:--wrap=zcoll_shm_link_new)
endforeach()
include(tests/cuda/tests.cmake)

# An outside program cannot link a sanitized library without being sanitized itself.
if(ZCOLL_INSTALL AND NOT ZCOLL_SANITIZE)
  add_test(NAME test_install COMMAND ${PROJECT_SOURCE_DIR}/tests/install/test_install.sh
                                     ${PROJECT_BINARY_DIR} ${CMAKE_INSTALL_LIBDIR})
  set_tests_properties(test_install PROPERTIES TIMEOUT 300)
endif()
