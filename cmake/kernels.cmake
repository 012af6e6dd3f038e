# Flags for the reduction kernels: one file for each instruction set, chosen at run time.

set(kernels ${PROJECT_SOURCE_DIR}/collectives/kernels)

# They are reached through a pointer, so link-time optimisation would only compile them twice.
set_property(SOURCE ${kernels}/baseline.c ${kernels}/avx2.c ${kernels}/avx512.c
             PROPERTY COMPILE_OPTIONS -fno-lto)

# The optimisers' plain loops are for the compiler to vectorise, square roots included.
set_property(SOURCE ${PROJECT_SOURCE_DIR}/roles/ps/optimizers.c
             PROPERTY COMPILE_OPTIONS -O3 -fno-math-errno -ffp-contract=off -fno-lto)

if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  set_property(SOURCE ${kernels}/avx2.c APPEND PROPERTY COMPILE_OPTIONS -mavx2 -mf16c)
  set_property(SOURCE ${kernels}/avx512.c APPEND
               PROPERTY COMPILE_OPTIONS -mavx512f -mavx512bw -mavx512dq -mavx512vl -mf16c)
else()
  list(REMOVE_ITEM library_sources ${kernels}/avx2.c ${kernels}/avx512.c)
endif()
