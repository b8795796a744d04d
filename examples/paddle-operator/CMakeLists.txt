cmake_minimum_required(VERSION 3.18)
project(paddle_linear LANGUAGES CXX)

find_package(Python REQUIRED COMPONENTS Interpreter)
# Found without an import, which would load the whole framework.
execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import importlib.util as u; print(*u.find_spec('paddle').submodule_search_locations)"
  OUTPUT_VARIABLE PADDLE OUTPUT_STRIP_TRAILING_WHITESPACE)
find_library(PADDLE_CORE paddle PATHS ${PADDLE}/base NO_DEFAULT_PATH REQUIRED)

set(STAGE ${CMAKE_BINARY_DIR}/python)
add_library(linear MODULE src/linear.cpp)
set_target_properties(linear PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${STAGE}/paddle_linear)
target_compile_features(linear PRIVATE cxx_std_17)
target_compile_definitions(linear PRIVATE PADDLE_NO_PYTHON)
target_include_directories(linear SYSTEM PRIVATE ${PADDLE}/include ${PADDLE}/include/third_party)
target_link_directories(linear PRIVATE ${PADDLE}/libs)
target_link_libraries(linear PRIVATE ${PADDLE_CORE} phi_core common)

add_custom_target(wheel ALL
  COMMAND ${CMAKE_COMMAND} -E copy_directory ${CMAKE_SOURCE_DIR}/python ${STAGE}
  COMMAND ${Python_EXECUTABLE} -m pip wheel --quiet --no-deps --no-build-isolation --wheel-dir ${STAGE}/dist ${STAGE}
  DEPENDS linear)
