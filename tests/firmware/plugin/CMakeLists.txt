add_library(firmware_lockstep MODULE lockstep.c shadow.c walker_cortex_m.c walker_rv32.c)
target_link_libraries(firmware_lockstep PRIVATE ts_firmware)
