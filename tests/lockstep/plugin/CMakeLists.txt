file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(lockstep MODULE ${sources})
target_link_libraries(lockstep PRIVATE ts_symbols ts_process)
