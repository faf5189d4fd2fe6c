# The libraries that go inside other programs. They share a copy of the core of their own, which has
# only the native decoder.
include(CheckSymbolExists)
set(decoders x86 x86 aarch64 arm ppc riscv)
set(macros __x86_64__ __i386__ __aarch64__ __arm__ __powerpc__ __riscv)
foreach(candidate macro IN ZIP_LISTS decoders macros)
  set(CMAKE_REQUIRED_QUIET ON)
  if(NOT decoder)
    check_symbol_exists(${macro} "" TRUESTACK_IS${macro})
  endif()
  if(TRUESTACK_IS${macro})
    set(decoder ${candidate})
  endif()
endforeach()
if(NOT decoder)
  message(FATAL_ERROR "libtruestack has no decoder for what ${CMAKE_C_COMPILER} compiles for")
elseif(decoder STREQUAL x86)
  set(TRUESTACK_ZYDIS -lZydis CACHE STRING "How libtruestack links Zydis: a flag, or a file such as libZydis.a")
  set(needs ${TRUESTACK_ZYDIS})
  string(CONCAT static_note "# On x86 it needs Zydis, which Debian has only as a shared library. For a wholly static\n"
         "# program, build Zydis with -DZYAN_NO_LIBC=ON, and truestack with -DTRUESTACK_ZYDIS=.../libZydis.a.\n")
elseif(decoder STREQUAL ppc)
  add_compile_options(-fpic) # On 32 bits, the tables of -fPIC do not survive partial linking.
endif()

set(core ${PROJECT_SOURCE_DIR}/src/core)
file(GLOB core_sources CONFIGURE_DEPENDS ${core}/base/*.c ${core}/image/*.c ${core}/values/*.c
     ${core}/flow/*.c ${core}/functions/*.c ${core}/rules/*.c ${core}/unwind/*.c ${core}/isa/*.c)
list(REMOVE_ITEM decoders ${decoder})
list(JOIN decoders | foreign)
list(FILTER core_sources EXCLUDE REGEX "/isa/(${foreign})[^/]*$")
check_symbol_exists(__linux__ "" TRUESTACK_IS__linux__)
if(NOT TRUESTACK_IS__linux__)
  list(FILTER core_sources EXCLUDE REGEX "/isa/(assembler|relocations|native|kernel_call)\\.c$")
  set(CMAKE_POSITION_INDEPENDENT_CODE OFF)
endif()
file(GLOB hosted_sources CONFIGURE_DEPENDS *.c)

# With no PLT, the first call of a function in libc does not run the loader on the caller's stack.
add_compile_options(-ffunction-sections -fdata-sections -fno-plt -fno-stack-protector)
add_compile_definitions(TS_NATIVE_ONLY TRUESTACK_IMPLEMENTATION)
if(TRUESTACK_SANITIZE) # Traps need no runtime. ASan would object to every read of a stack.
  add_compile_options(-fsanitize=undefined -fno-sanitize=vptr -fsanitize-undefined-trap-on-error)
endif()
add_library(native_core OBJECT ${core_sources})
add_library(native_freestanding OBJECT freestanding/unwind.c)
target_compile_options(native_core PRIVATE -ffreestanding)
target_compile_options(native_freestanding PRIVATE -ffreestanding)
set_target_properties(native_core PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

# Makes lib${name}.a of one object, in which only what the headers declare is global.
function(sealed_archive target name objects root)
  set(inputs $<TARGET_OBJECTS:${objects}> $<TARGET_OBJECTS:native_core>)
  separate_arguments(machine_flags UNIX_COMMAND "${CMAKE_C_FLAGS}")
  add_custom_command(OUTPUT ${name}.o DEPENDS ${objects} native_core ${inputs}
    COMMAND ${CMAKE_C_COMPILER} ${machine_flags} -r -nostdlib -o ${name}.o ${inputs}
            -Wl,--force-group-allocation,--gc-sections,--gc-keep-exported,--undefined=${root}
    COMMAND ${CMAKE_OBJCOPY} --wildcard --keep-global-symbol=truestack_* ${name}.o
    COMMAND_EXPAND_LISTS VERBATIM)
  add_library(${target} STATIC ${name}.o)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} LINKER_LANGUAGE C)
  target_link_libraries(${target} INTERFACE ${needs})
endfunction()

set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_link_options(-Wl,--gc-sections,-z,now,-z,defs,-z,nodelete)
sealed_archive(truestack_freestanding truestack-freestanding native_freestanding truestack_unwind)
if(NOT TRUESTACK_IS__linux__)
  return()
endif()
add_library(native_hosted OBJECT ${hosted_sources})
sealed_archive(truestack_static truestack native_hosted truestack_backtrace)

add_library(truestack_shared SHARED)
target_link_libraries(truestack_shared PRIVATE native_hosted native_core ${needs})
set_target_properties(truestack_shared PROPERTIES OUTPUT_NAME truestack EXPORT_NAME truestack
                      VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})

add_library(truestack_crash MODULE crash/crash.c)
target_link_libraries(truestack_crash PRIVATE native_hosted native_core ${needs})
target_link_options(truestack_crash PRIVATE
                    -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/crash/exports.map)
set_target_properties(truestack_crash PROPERTIES OUTPUT_NAME truestack-crash)

set(public truestack_shared truestack_static truestack_freestanding)
foreach(target ${public})
  target_include_directories(${target} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                             $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
endforeach()
add_custom_target(libraries DEPENDS ${public} truestack_crash)

# pkg-config and find_package find the libraries where they are built, and where they are installed.
include(CMakePackageConfigHelpers)
set(package ${CMAKE_INSTALL_LIBDIR}/cmake/truestack)
set(version_file ${PROJECT_BINARY_DIR}/truestack-config-version.cmake)
write_basic_package_version_file(${version_file} COMPATIBILITY SameMajorVersion)
export(TARGETS ${public} NAMESPACE truestack:: FILE ${PROJECT_BINARY_DIR}/truestack-config.cmake)
set(libdir ${PROJECT_BINARY_DIR})
set(includedir ${PROJECT_SOURCE_DIR}/include)
configure_file(truestack.pc.in ${PROJECT_BINARY_DIR}/truestack.pc @ONLY)
file(RELATIVE_PATH headers ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
set(libdir \${pcfiledir}/..)
set(includedir \${libdir}/${headers})
configure_file(truestack.pc.in truestack.pc @ONLY)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME library)
install(TARGETS ${public} EXPORT truestack)
install(TARGETS truestack_crash DESTINATION ${CMAKE_INSTALL_LIBDIR})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ TYPE INCLUDE)
install(EXPORT truestack NAMESPACE truestack:: FILE truestack-config.cmake DESTINATION ${package})
install(FILES ${version_file} DESTINATION ${package})
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/truestack.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
