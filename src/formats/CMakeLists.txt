ts_layer(formats USES ts_profile ts_samples PACKAGES jansson libprotobuf-c libzstd zlib)
target_include_directories(ts_formats PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

find_program(PROTOC_C protoc-c REQUIRED)
add_custom_command(OUTPUT pprof.pb-c.c pprof.pb-c.h DEPENDS pprof.proto
  COMMAND ${PROTOC_C} --c_out=. -I ${CMAKE_CURRENT_SOURCE_DIR} pprof.proto)
target_sources(ts_formats PRIVATE pprof.pb-c.c)

# The viewer's modules become one script, in this order and without their imports, inside its page.
set(viewer ${PROJECT_SOURCE_DIR}/viewer)
set(modules dom data scope state colours flame_tree flame table graph source overview main)
list(TRANSFORM modules REPLACE .+ ${viewer}/\\0.js)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS
             ${modules} ${viewer}/page.html ${viewer}/style.css)
foreach(module ${modules})
  file(READ ${module} text)
  string(REGEX REPLACE "\nimport [^;]*;" "" text "${text}")
  string(APPEND script "${text}")
endforeach()
file(READ ${viewer}/style.css style)
configure_file(${viewer}/page.html page.html @ONLY)
file(READ ${CMAKE_CURRENT_BINARY_DIR}/page.html bytes HEX)
string(REGEX REPLACE .. "\\\\x\\0" bytes ${bytes})
file(CONFIGURE OUTPUT viewer_page.c CONTENT "const char ts_viewer_page[] = \"@bytes@\";\n" @ONLY)
target_sources(ts_formats PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/viewer_page.c)
