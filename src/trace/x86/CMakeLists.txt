if(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64 OR NOT CMAKE_SIZEOF_VOID_P EQUAL 8)
  return()
endif()

# Never built: it tells the linter how to read the runtime.
file(GLOB runtime_code CONFIGURE_DEPENDS runtime/*.c)
add_library(ts_trace_runtime_lint OBJECT EXCLUDE_FROM_ALL ${runtime_code})
target_compile_options(ts_trace_runtime_lint PRIVATE -mgeneral-regs-only)

# The runtime is copied into traced programs as plain bytes, so it has no relocations, no data and
# no libc, and it takes none of the builder's flags. It leaves their vector registers alone.
file(GLOB runtime_sources CONFIGURE_DEPENDS runtime/*.[cS] ${PROJECT_SOURCE_DIR}/src/core/calls/*.c)
file(GLOB runtime_headers CONFIGURE_DEPENDS runtime/*.h ${PROJECT_SOURCE_DIR}/src/core/calls/*.h)
set(script ${CMAKE_CURRENT_SOURCE_DIR}/runtime/runtime.ld)
set(image ${CMAKE_CURRENT_BINARY_DIR}/runtime.bin)
if(CMAKE_C_COMPILER_ID STREQUAL GNU)
  set(whole_program -flto)
endif()
add_custom_command(
  OUTPUT ${image}
  COMMAND ${CMAKE_C_COMPILER} -std=gnu17 -O2 -g -Wall -Wextra -Werror -D_GNU_SOURCE -U_FORTIFY_SOURCE
          -I${PROJECT_SOURCE_DIR}/src -ffreestanding -fPIE -fvisibility=hidden -mgeneral-regs-only
          -fno-stack-protector -fcf-protection=none -fno-asynchronous-unwind-tables
          ${whole_program} -nostdlib -static-pie -Wl,-T,${script},--build-id=none,-e,0
          ${runtime_sources} -o runtime.elf
  COMMAND ${CMAKE_OBJCOPY} -O binary -j .text runtime.elf ${image}
  DEPENDS ${runtime_sources} ${runtime_headers} ${script})
add_library(ts_trace_runtime STATIC runtime_image.S)
set_source_files_properties(runtime_image.S PROPERTIES OBJECT_DEPENDS ${image}
                            COMPILE_DEFINITIONS TS_RUNTIME_IMAGE="${image}")

file(GLOB sources CONFIGURE_DEPENDS *.c)
target_sources(ts_trace PRIVATE ${sources})
target_link_libraries(ts_trace PRIVATE ts_trace_runtime)
