cmake_minimum_required(VERSION 3.18)
project(apply C ASM_NASM)

# For GNU assembler sources, the variable is CMAKE_ASM_COMPILE_OBJECT.
find_program(TRUESTACK truestack REQUIRED)
list(APPEND CMAKE_ASM_NASM_COMPILE_OBJECT "${TRUESTACK} fix -q <OBJECT> -o <OBJECT>")

add_executable(apply main.c sum.asm)
