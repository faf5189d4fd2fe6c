ts_layer(formats USES ts_profile ts_samples PACKAGES jansson libprotobuf-c libzstd zlib)
target_include_directories(ts_formats PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

find_program(PROTOC_C protoc-c REQUIRED)
add_custom_command(OUTPUT pprof.pb-c.c pprof.pb-c.h DEPENDS pprof.proto
  COMMAND ${PROTOC_C} --c_out=. -I ${CMAKE_CURRENT_SOURCE_DIR} pprof.proto)
target_sources(ts_formats PRIVATE pprof.pb-c.c)

include(${PROJECT_SOURCE_DIR}/viewer/viewer.cmake)
