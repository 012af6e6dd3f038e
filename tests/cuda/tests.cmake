# Each tests/test_cuda*.c runs against the stand-ins, and again with --gpu, where it skips itself
# unless the machine has one.

function(add_stand_in target name version)
  add_library(${target} SHARED ${ARGN})
  target_include_directories(${target} PRIVATE . include)
  target_include_directories(${target} SYSTEM PRIVATE ${ZCOLL_UTHASH_INCLUDE_DIR})
  target_link_libraries(${target} PRIVATE Threads::Threads m)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${version}
                        C_VISIBILITY_PRESET hidden
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/stand-ins)
endfunction()

file(GLOB stand_in_sources CONFIGURE_DEPENDS tests/cuda/stand_in/*.c)
add_stand_in(cuda_stand_in cuda 1 ${stand_in_sources})
# TSan cannot see glibc order the freeing of a detached thread's dynamic thread-local storage.
target_compile_options(cuda_stand_in PRIVATE -ftls-model=initial-exec)
add_stand_in(nccl_stand_in nccl 2 tests/cuda/nccl_stand_in.c)
target_link_libraries(nccl_stand_in PRIVATE cuda_stand_in)

add_library(zcoll_cuda_support STATIC tests/cuda/gpu.c)
target_link_libraries(zcoll_cuda_support PUBLIC zcoll_test_support)
add_dependencies(zcoll_cuda_support cuda_stand_in nccl_stand_in)

add_dependencies(test_cli_bench_cuda cuda_stand_in nccl_stand_in)

add_custom_target(cuda_programs)
file(GLOB cuda_sources CONFIGURE_DEPENDS tests/test_cuda*.c tests/bench_cuda*.c)
foreach(source ${cuda_sources})
  cmake_path(GET source STEM name)
  target_link_libraries(${name} PRIVATE zcoll_cuda_support)
  add_dependencies(cuda_programs ${name})
  if(name MATCHES "^test_" AND NOT ZCOLL_SANITIZE)
    add_test(NAME ${name}_on_gpu COMMAND ${name} --gpu)
    set_tests_properties(${name}_on_gpu PROPERTIES TIMEOUT 600 SKIP_RETURN_CODE 77)
  endif()
endforeach()

if(NOT ZCOLL_SANITIZE)
  add_test(NAME bench_cuda_threads_misses_its_target
           COMMAND sh -c "\"$0\" 1e9; echo status $?" $<TARGET_FILE:bench_cuda_threads>)
  set_tests_properties(bench_cuda_threads_misses_its_target PROPERTIES TIMEOUT 120
                       PASS_REGULAR_EXPRESSION "MISSED\nstatus 1")
endif()

if(zcoll_has_kernels)
  file(REAL_PATH ${ZCOLL_NVCC} toolkit)
  cmake_path(GET toolkit PARENT_PATH toolkit)
  find_path(ZCOLL_CUDA_INCLUDE_DIR cuda.h HINTS ${toolkit}/../include)
  find_library(ZCOLL_CUDA_STUB cuda HINTS ${toolkit}/.. PATH_SUFFIXES lib64/stubs lib/stubs stubs)
  if(ZCOLL_CUDA_INCLUDE_DIR AND ZCOLL_CUDA_STUB)
    add_library(cuda_header_check MODULE tests/cuda/check_headers.c)
    target_include_directories(cuda_header_check PRIVATE .)
    target_include_directories(cuda_header_check SYSTEM PRIVATE ${ZCOLL_CUDA_INCLUDE_DIR})
    target_link_libraries(cuda_header_check PRIVATE ${ZCOLL_CUDA_STUB})
    target_link_options(cuda_header_check PRIVATE LINKER:--no-undefined)
    set_target_properties(cuda_header_check PROPERTIES
                          LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/cuda)
  endif()
endif()
