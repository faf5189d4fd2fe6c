# The viewer's modules become one script, in this order and without their imports, inside its page.
# src/formats/CMakeLists.txt includes this file.
set(viewer ${PROJECT_SOURCE_DIR}/viewer)
set(modules dom labels data threads tree arcs costs scope search state colours comparison flame_tree
            flame_layout tooltip flame flame_panes activity tracks timeline table graph spots companion
            source_lines instructions source overview choosers main)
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
