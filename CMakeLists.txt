cmake_minimum_required(VERSION 3.18)
project(stoker LANGUAGES CXX)

option(STOKER_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS csrc/*.cpp)
nanobind_add_module(_native NOMINSIZE ${sources})
# Results must not depend on whether the compiler fuses a multiplication with an addition.
if(MSVC)
  target_compile_options(_native PRIVATE /fp:precise /utf-8 /bigobj /wd4068 $<$<CXX_COMPILER_ID:Clang>:/clang:-ffp-contract=off>)
  target_compile_definitions(_native PRIVATE _CRT_NONSTDC_NO_WARNINGS _CRT_SECURE_NO_WARNINGS)
else()
  target_compile_options(_native PRIVATE -Wall -Wextra -ffp-contract=off -fno-trapping-math)
endif()

if(STOKER_SANITIZE)
  set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
  target_compile_options(_native PRIVATE ${sanitizers} -fno-omit-frame-pointer)
  target_link_options(_native PRIVATE ${sanitizers})
endif()

install(TARGETS _native LIBRARY DESTINATION stoker)
