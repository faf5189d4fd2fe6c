# truestack_add_table(TARGET [HARDFAULT])
#
# Compiles the walker into the executable TARGET, and links in its table at each link. HARDFAULT adds
# the Cortex-M fault handler. Set TRUESTACK_PROGRAM if truestack is not on the PATH. Needs CMake 3.21,
# and Ninja or Make.
if(NOT CMAKE_SCRIPT_MODE_FILE)
  function(truestack_add_table target)
    cmake_parse_arguments(PARSE_ARGV 1 arg HARDFAULT "" "")
    find_program(TRUESTACK_PROGRAM truestack REQUIRED)
    set(here ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
    target_include_directories(${target} PRIVATE ${here})
    target_sources(${target} PRIVATE ${here}/truestack_walker.c)
    set_source_files_properties(${here}/truestack_walker.c TARGET_DIRECTORY ${target}
                                PROPERTIES COMPILE_OPTIONS -Os)
    if(arg_HARDFAULT)
      target_sources(${target} PRIVATE ${here}/truestack_hardfault.c)
    endif()
    set(launcher ${CMAKE_COMMAND} -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE} -- ${TRUESTACK_PROGRAM})
    set_target_properties(${target} PROPERTIES C_LINKER_LAUNCHER "${launcher}"
                                               CXX_LINKER_LAUNCHER "${launcher}")
  endfunction()
  return()
endif()

# Run as that launcher: cmake -P THIS_FILE -- TRUESTACK LINK_COMMAND...
# It links until the firmware holds the very table that it gives.
cmake_policy(VERSION 3.21)
set(truestack ${CMAKE_ARGV4})
math(EXPR last "${CMAKE_ARGC} - 1")
foreach(index RANGE 5 ${last})
  if(previous STREQUAL -o)
    set(firmware ${CMAKE_ARGV${index}})
  endif()
  set(previous "${CMAKE_ARGV${index}}")
  list(APPEND link "${previous}")
endforeach()

set(table ${firmware}.table.c)
set(linked "")
foreach(round RANGE 3)
  execute_process(COMMAND ${link} ${extra} COMMAND_ERROR_IS_FATAL ANY)
  execute_process(COMMAND ${truestack} table ${firmware} -o ${table} RESULT_VARIABLE failed
                  ERROR_VARIABLE complaint)
  if(failed)
    break()
  endif()
  file(READ ${table} written)
  if(written STREQUAL linked)
    return()
  endif()
  set(linked "${written}")
  set(extra ${table})
  set(complaint "The table moves the code. In the linker script, put .rodata after all the code.")
endforeach()
file(REMOVE ${firmware})
message(FATAL_ERROR "${firmware}: ${complaint}")
