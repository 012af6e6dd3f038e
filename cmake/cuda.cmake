# The GPU's reduction kernels, embedded as a fatbin. Everything else about CUDA is plain C, and
# nothing is linked against the toolkit.

# The sanitizers cannot see into them, so those builds leave them out.
if(ZCOLL_SANITIZE)
  set(cuda_default OFF)
else()
  set(cuda_default AUTO)
endif()
set(ZCOLL_CUDA ${cuda_default} CACHE STRING "Compile the GPU kernels: AUTO (with nvcc), ON or OFF")
set(ZCOLL_CUDA_FLAGS -arch=all-major CACHE STRING "Arguments for nvcc, as a list")

# Sets `why_not` unless this nvcc works with the host's compiler.
function(check_nvcc)
  set(probe ${PROJECT_BINARY_DIR}/cuda/probe.cu)
  file(WRITE ${probe} "#if __CUDACC_VER_MAJOR__ < 12\n#error zcoll needs CUDA 12 or later\n#endif\n")
  execute_process(COMMAND ${ZCOLL_NVCC} ${ZCOLL_CUDA_FLAGS} -fatbin ${probe} -o ${probe}.fatbin
                  RESULT_VARIABLE failed OUTPUT_VARIABLE output ERROR_VARIABLE output)
  if(failed)
    set(why_not "${ZCOLL_NVCC} does not work: ${output}" PARENT_SCOPE)
  else()
    set(ZCOLL_WORKING_NVCC "${ZCOLL_NVCC} ${ZCOLL_CUDA_FLAGS}" CACHE INTERNAL "")
  endif()
endfunction()

set(zcoll_has_kernels OFF)
if(NOT ZCOLL_CUDA)
  return()
endif()
find_program(ZCOLL_NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda
             PATH_SUFFIXES bin)
set(why_not "")
if(NOT ZCOLL_NVCC)
  set(why_not "nvcc was not found")
elseif(NOT "${ZCOLL_WORKING_NVCC}" STREQUAL "${ZCOLL_NVCC} ${ZCOLL_CUDA_FLAGS}")
  check_nvcc()
endif()
string(TOUPPER ${ZCOLL_CUDA} cuda_mode)
if(why_not AND NOT cuda_mode STREQUAL "AUTO")
  message(FATAL_ERROR "ZCOLL_CUDA is ${ZCOLL_CUDA}, but ${why_not}")
elseif(why_not)
  message(STATUS "GPU memory will be reduced on the CPU: ${why_not}")
  return()
endif()

set(zcoll_has_kernels ON)
set(cuda_folder ${PROJECT_SOURCE_DIR}/collectives/cuda)
set(fatbin ${PROJECT_BINARY_DIR}/cuda/kernels.fatbin)
# A fused multiply-add would round once where the CPU rounds twice.
add_custom_command(OUTPUT ${fatbin} VERBATIM COMMAND_EXPAND_LISTS
                   DEPENDS ${cuda_folder}/kernels.cu DEPFILE ${fatbin}.d
                   COMMAND ${ZCOLL_NVCC} ${ZCOLL_CUDA_FLAGS} -fatbin -fmad=false
                           -Xfatbin -compress-all $<$<BOOL:${ZCOLL_WERROR}>:-Werror=all-warnings>
                           -I${PROJECT_SOURCE_DIR} -I${PROJECT_SOURCE_DIR}/include
                           -MD -MF ${fatbin}.d ${cuda_folder}/kernels.cu -o ${fatbin})
target_sources(zcoll_objects PRIVATE ${fatbin})
set_property(SOURCE ${cuda_folder}/image.c PROPERTY OBJECT_DEPENDS ${fatbin})
set_property(SOURCE ${cuda_folder}/image.c PROPERTY COMPILE_DEFINITIONS
             ZCOLL_CUDA_IMAGE="${fatbin}")
# Link-time optimisation would assemble it elsewhere than its users.
set_property(SOURCE ${cuda_folder}/image.c PROPERTY COMPILE_OPTIONS -fno-lto)
