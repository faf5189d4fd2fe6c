file(GLOB sources CONFIGURE_DEPENDS *.c)
file(GLOB commands CONFIGURE_DEPENDS commands/*.c)
foreach(path ${commands})
  cmake_path(GET path STEM name)
  string(APPEND declarations "extern const struct ts_command ts_command_${name};\n")
  string(APPEND entries "&ts_command_${name}, ")
endforeach()
file(CONFIGURE OUTPUT commands.c CONTENT
     "#include \"cli/command.h\"\n${declarations}const struct ts_command *const ts_commands[] = {${entries}NULL};\n")

get_property(layers GLOBAL PROPERTY TS_LAYERS)
add_executable(truestack ${sources} ${commands} ${CMAKE_CURRENT_BINARY_DIR}/commands.c)
target_link_libraries(truestack PRIVATE ${layers})
install(TARGETS truestack)
