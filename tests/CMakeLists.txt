# In each folder: test_*.c is a cmocka program, test_*.py drives the built commands, fuzz_*.c is a
# libFuzzer target and tool_*.c is a program that tests and benchmarks run. Any other C file there
# is linked into each of those. Programs to be profiled live below, in programs/.
pkg_check_modules(test_packages REQUIRED IMPORTED_TARGET cmocka unicorn)
find_package(Python3 REQUIRED)
get_property(layers GLOBAL PROPERTY TS_LAYERS)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(environment TRUESTACK_BUILD=${PROJECT_BINARY_DIR} TRUESTACK_SOURCE=${PROJECT_SOURCE_DIR}
    PYTHONPATH=${CMAKE_CURRENT_SOURCE_DIR}/support PYTHONDONTWRITEBYTECODE=1
    TRUESTACK_SANITIZE=$<BOOL:${TRUESTACK_SANITIZE}>)

file(GLOB files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*.c */test_*.py)
if(TRUESTACK_SANITIZE)
  list(FILTER files EXCLUDE REGEX ^firmware/test_lockstep)
endif()
set(shared ${files})
list(FILTER shared EXCLUDE REGEX "/(test|fuzz|tool)_")
list(FILTER files INCLUDE REGEX "/(test|fuzz|tool)_")
add_library(test_support STATIC ${shared})
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC ${layers} PkgConfig::test_packages m)

foreach(file ${files})
  string(REGEX MATCH "(.*)/(test|fuzz|tool)_(.*)\\.(c|py)" _ ${file})
  set(role ${CMAKE_MATCH_2})
  set(name ${CMAKE_MATCH_1}/${CMAKE_MATCH_3})
  set(program ${role}_${CMAKE_MATCH_1}_${CMAKE_MATCH_3})
  if(CMAKE_MATCH_4 STREQUAL py)
    set(name ${name}.py)
    set(program Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/${file} -v)
  elseif(role STREQUAL fuzz AND NOT TRUESTACK_FUZZ)
    add_library(${program} OBJECT ${file})
    target_link_libraries(${program} test_support)
  else()
    add_executable(${program} ${file})
    target_link_libraries(${program} test_support)
    target_link_options(${program} PRIVATE $<$<STREQUAL:${role},fuzz>:-fsanitize=fuzzer>)
  endif()
  if(role STREQUAL test)
    add_test(NAME ${name} COMMAND ${program})
    set_tests_properties(${name} PROPERTIES ENVIRONMENT "${environment}" TIMEOUT 600)
  endif()
endforeach()

# These compare shares of time with clocks, and one starts crowds of busy threads.
set_tests_properties(record/shares.py record/stacks.py PROPERTIES RUN_SERIAL ON)

# QEMU cannot load sanitized code, so its plugins are in the plain build only. So are the library's
# builds for other architectures.
if(NOT TRUESTACK_SANITIZE)
  add_subdirectory(lib)
  add_subdirectory(lockstep/plugin)
  add_subdirectory(firmware/plugin)
endif()
