# cmake -B build -DFREERTOS=PATH/TO/FreeRTOS-Kernel && cmake --build build
cmake_minimum_required(VERSION 3.21)
set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_C_COMPILER arm-none-eabi-gcc)
set(CMAKE_C_FLAGS_INIT "-mcpu=cortex-m3 -Os -g -Wall -ffunction-sections")
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
project(thermostat C)

set(FREERTOS "" CACHE PATH "A copy of https://github.com/FreeRTOS/FreeRTOS-Kernel")
if(NOT EXISTS ${FREERTOS}/tasks.c)
  message(FATAL_ERROR "Give the folder of the FreeRTOS kernel with -DFREERTOS=PATH")
endif()
set(port ${FREERTOS}/portable/GCC/ARM_CM3)
add_executable(thermostat.elf main.c startup.c
               ${FREERTOS}/tasks.c ${FREERTOS}/list.c ${FREERTOS}/queue.c ${port}/port.c)
target_include_directories(thermostat.elf PRIVATE . ${FREERTOS}/include ${port})
target_link_options(thermostat.elf PRIVATE -nostartfiles --specs=nano.specs --specs=nosys.specs
                    -Wl,--gc-sections -T ${CMAKE_CURRENT_SOURCE_DIR}/thermostat.ld)

# Once truestack is installed, this file is in PREFIX/share/truestack/firmware.
include(../../src/firmware/target/truestack-firmware.cmake)
truestack_add_table(thermostat.elf HARDFAULT)
