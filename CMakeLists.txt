cmake_minimum_required(VERSION 3.18)
project(stoker LANGUAGES CXX)

option(STOKER_JPEG "Decode JPEG with libjpeg-turbo, if it is found" ON)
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

file(GLOB sources CONFIGURE_DEPENDS csrc/*.cpp)
nanobind_add_module(_native NOMINSIZE ${sources})
# Results must not depend on whether the compiler fuses a multiplication with an addition.
target_compile_options(_native PRIVATE -Wall -Wextra -ffp-contract=off -fno-trapping-math)

if(STOKER_JPEG)
  find_package(JPEG)
endif()
if(JPEG_FOUND)
  include(CheckCXXSourceCompiles)
  set(CMAKE_REQUIRED_LIBRARIES JPEG::JPEG)
  check_cxx_source_compiles("
    #include <cstdio>
    #include <jpeglib.h>
    int main() { return jpeg_skip_scanlines(nullptr, LIBJPEG_TURBO_VERSION_NUMBER); }
    static_assert(LIBJPEG_TURBO_VERSION_NUMBER >= 2001000);" JPEG_IS_TURBO)
  # Only beside jpeglib.h: one from elsewhere on the include path may be of another version.
  find_file(JPEG_INTERNALS jpegint.h PATHS ${JPEG_INCLUDE_DIR} NO_DEFAULT_PATH)
endif()
if(STOKER_JPEG AND JPEG_IS_TURBO)
  target_link_libraries(_native PRIVATE JPEG::JPEG)
  target_compile_definitions(_native PRIVATE STOKER_HAS_JPEG $<$<BOOL:${JPEG_INTERNALS}>:STOKER_HAS_JPEGINT>)
else()
  message(WARNING "Building without libjpeg-turbo 2.1 or later: Pillow will decode JPEG, which is slower.")
endif()

if(STOKER_SANITIZE)
  set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
  target_compile_options(_native PRIVATE ${sanitizers} -fno-omit-frame-pointer)
  target_link_options(_native PRIVATE ${sanitizers})
endif()

install(TARGETS _native LIBRARY DESTINATION stoker)
