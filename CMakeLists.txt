cmake_minimum_required(VERSION 3.25)
if(TRUESTACK_LIBRARY_ONLY)
  set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY) # A compiler for bare metal cannot link a program alone.
endif()
project(truestack VERSION 0.2.0 LANGUAGES C ASM
        DESCRIPTION "A call-graph profiler and stack unwinder that reads the machine code")

option(TRUESTACK_SANITIZE "Build with ASan and UBSan, and under clang the fuzzers too" OFF)
option(TRUESTACK_LIBRARY_ONLY "Build only libtruestack, which needs no other package but Zydis on x86" OFF)
option(TRUESTACK_STATIC "Build only a static truestack, without trace and x86: see scripts/build-static" OFF)
option(TRUESTACK_TESTS "Build the tests and benchmarks" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 17)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
include(GNUInstallDirs)
include(cmake/layers.cmake)

add_compile_options(-Wall -Wextra -Werror -Wshadow -Wstrict-prototypes)
add_compile_definitions(_GNU_SOURCE _FILE_OFFSET_BITS=64 TS_VERSION="${PROJECT_VERSION}"
                        GLIB_VERSION_MIN_REQUIRED=GLIB_VERSION_2_74)
include_directories(src include)

if(TRUESTACK_LIBRARY_ONLY)
  add_subdirectory(src/lib)
  return()
endif()
find_package(PkgConfig REQUIRED)

# Each folder depends only on those before it.
set(folders core base process runtimes symbols space profile samples stack firmware formats record
    trace audit depth lib cli)
if(TRUESTACK_STATIC)
  list(REMOVE_ITEM folders trace lib)
  add_compile_definitions(TS_WITHOUT_X86)
  add_compile_options(-ffunction-sections -fdata-sections)
  add_link_options(-static -Wl,--gc-sections)
  list(APPEND PKG_CONFIG_EXECUTABLE --static)
endif()
foreach(folder ${folders})
  add_subdirectory(src/${folder})
endforeach()
include(cmake/package.cmake)

if(TRUESTACK_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
