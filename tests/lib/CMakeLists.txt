# The library for each other architecture, built in cross/NAME as a user would build it. i386 is not
# among them, since Debian's Zydis for it is not a cross package.
include(ExternalProject)
function(library_for name compiler flags)
  find_program(${name}_compiler ${compiler})
  if(${name}_compiler)
    ExternalProject_Add(cross_${name} SOURCE_DIR ${PROJECT_SOURCE_DIR}
      BINARY_DIR ${PROJECT_BINARY_DIR}/cross/${name} BUILD_ALWAYS ON INSTALL_COMMAND ""
      LOG_CONFIGURE ON LOG_BUILD ON LOG_OUTPUT_ON_FAILURE ON
      CMAKE_ARGS -DTRUESTACK_LIBRARY_ONLY=ON -DCMAKE_C_COMPILER=${${name}_compiler}
                 -DCMAKE_BUILD_TYPE=Release -DCMAKE_C_FLAGS_RELEASE=-O2 "-DCMAKE_C_FLAGS=${flags}"
                 -DCMAKE_C_COMPILER_LAUNCHER=${CMAKE_C_COMPILER_LAUNCHER} ${ARGN})
  endif()
endfunction()

set(names arm aarch64 ppc ppc64 ppc64le riscv64)
set(triplets arm-linux-gnueabihf aarch64-linux-gnu powerpc-linux-gnu powerpc64-linux-gnu
    powerpc64le-linux-gnu riscv64-linux-gnu)
foreach(name triplet IN ZIP_LISTS names triplets)
  library_for(${name} ${triplet}-gcc "")
endforeach()
library_for(bare arm-none-eabi-gcc "-mcpu=cortex-a15 -mthumb -mno-unaligned-access")
find_library(zydis_library Zydis)
library_for(musl musl-gcc "-idirafter /usr/include" -DTRUESTACK_ZYDIS=${zydis_library})

# ThreadSanitizer has to see the library's own code. It does not know fences, which here order only
# accesses that are atomic anyway.
add_library(truestack_tsan STATIC $<TARGET_PROPERTY:native_hosted,SOURCES>)
target_compile_definitions(truestack_tsan PRIVATE TS_NATIVE_ONLY TRUESTACK_IMPLEMENTATION)
target_compile_options(truestack_tsan PRIVATE -fsanitize=thread $<$<C_COMPILER_ID:GNU>:-Wno-tsan>)
target_link_libraries(truestack_tsan PRIVATE native_core)
set_target_properties(truestack_tsan PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
