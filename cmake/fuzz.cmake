# A libFuzzer program for each tests/fuzz/fuzz_*.c. `tools/dev fuzz` builds and runs them.

add_library(zcoll_fuzz_support OBJECT EXCLUDE_FROM_ALL tests/fuzz/fuzz.c tests/fuzz/script.c)
target_link_libraries(zcoll_fuzz_support PUBLIC zcoll_test_support)

# Every build knows them, so that the linter does, but only Clang can link them.
add_custom_target(fuzzers)
file(GLOB fuzz_sources CONFIGURE_DEPENDS tests/fuzz/fuzz_*.c)
foreach(source ${fuzz_sources})
  cmake_path(GET source STEM name)
  add_executable(${name} EXCLUDE_FROM_ALL ${source})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_link_libraries(${name} PRIVATE zcoll_fuzz_support)
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers ${name})
endforeach()
target_sources(fuzz_registry PRIVATE tests/fuzz/registry_seeds.c)
target_sources(fuzz_status PRIVATE tools/cli/arguments.c tools/cli/status_job.c
               tools/cli/status_roles.c tools/cli/status_text.c)

# The kernels parse nothing, and would take most of the time to instrument and to run.
if(ZCOLL_SANITIZE MATCHES fuzzer)
  file(GLOB kernel_sources collectives/kernels/*.c)
  set_property(SOURCE ${kernel_sources} APPEND PROPERTY COMPILE_OPTIONS
               -fno-sanitize=fuzzer-no-link,undefined)
endif()
