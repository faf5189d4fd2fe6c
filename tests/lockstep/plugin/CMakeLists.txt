add_library(lockstep MODULE lockstep.c ../guest.c ../judge.c ../shadow.c)
target_include_directories(lockstep PRIVATE ../..)
target_link_libraries(lockstep PRIVATE ts_space)
