cmake_minimum_required(VERSION 3.18)
project(saxpy LANGUAGES CXX)

option(WITH_GPU "Build with CUDA and NCCL" OFF)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
Python_add_library(_native MODULE WITH_SOABI src/module.cpp)
set(STAGE ${CMAKE_BINARY_DIR}/python)
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${STAGE}/saxpy)

if(WITH_GPU)
  enable_language(CUDA)
  find_library(NCCL nccl REQUIRED HINTS ENV CUDA_HOME PATH_SUFFIXES lib)
  target_sources(_native PRIVATE src/kernel.cu src/devices.cu)
  target_compile_definitions(_native PRIVATE WITH_GPU)
  target_link_libraries(_native PRIVATE ${NCCL})
endif()

add_custom_target(wheel ALL
  COMMAND ${CMAKE_COMMAND} -E copy_directory ${CMAKE_SOURCE_DIR}/python ${STAGE}
  COMMAND ${Python_EXECUTABLE} -m pip wheel --quiet --no-deps --no-build-isolation --wheel-dir ${STAGE}/dist ${STAGE}
  DEPENDS _native)
