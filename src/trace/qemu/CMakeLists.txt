file(GLOB host_sources CONFIGURE_DEPENDS *.c)
target_sources(ts_trace PRIVATE ${host_sources})

# The plugin runs inside QEMU, so it has its own copies of what it needs, without sanitizers.
set(source ${PROJECT_SOURCE_DIR}/src)
file(GLOB plugin_sources CONFIGURE_DEPENDS plugin/*.c ${source}/core/isa/*.c)
add_library(truestack-qemu MODULE ${plugin_sources} ${source}/base/error.c
            ${source}/process/maps.c ${source}/process/tasks.c)
pkg_check_modules(plugin_packages REQUIRED IMPORTED_TARGET glib-2.0)
target_link_libraries(truestack-qemu PRIVATE PkgConfig::plugin_packages Zydis)
set_target_properties(truestack-qemu PROPERTIES PREFIX ""
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_dependencies(ts_trace truestack-qemu)

install(TARGETS truestack-qemu DESTINATION ${CMAKE_INSTALL_LIBDIR}/truestack)
file(RELATIVE_PATH installed_folder ${CMAKE_INSTALL_FULL_BINDIR}
     ${CMAKE_INSTALL_FULL_LIBDIR}/truestack)
set_source_files_properties(emulator.c TARGET_DIRECTORY ts_trace PROPERTIES
                            COMPILE_DEFINITIONS TS_PLUGIN_FOLDER="${installed_folder}")
