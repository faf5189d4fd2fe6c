# ts_embed_bpf(TARGET SYMBOL SOURCE)
# Compiles SOURCE for the kernel's BPF machine, and links it into TARGET as the struct ts_bpf_image
# SYMBOL. The image is empty where the programs do not know the machine's registers.
function(ts_embed_bpf target symbol source)
  set(object ${CMAKE_CURRENT_BINARY_DIR}/${symbol}.bpf.o)
  set(machine_x86_64 x86)
  set(machine_aarch64 arm64)
  set(machine ${machine_${CMAKE_SYSTEM_PROCESSOR}})
  if(machine AND CMAKE_SIZEOF_VOID_P EQUAL 8)
    find_program(TS_BPF_COMPILER clang REQUIRED)
    set(headers ${CMAKE_C_IMPLICIT_INCLUDE_DIRECTORIES})
    list(TRANSFORM headers PREPEND -idirafter)
    add_custom_command(
      OUTPUT ${object}
      COMMAND ${TS_BPF_COMPILER} --target=bpfel -mcpu=v3 -O2 -g -Wall -Wextra -Werror
              -D__TARGET_ARCH_${machine} -nostdlibinc -I${PROJECT_SOURCE_DIR}/src ${headers}
              -ffile-prefix-map=${PROJECT_SOURCE_DIR}= -fdebug-compilation-dir=. -MD -MF ${object}.d
              -c ${CMAKE_CURRENT_SOURCE_DIR}/${source} -o ${object}
      DEPENDS ${source}
      DEPFILE ${object}.d)
  else()
    file(CONFIGURE OUTPUT ${object} CONTENT "")
  endif()
  set(wrapper ${CMAKE_CURRENT_BINARY_DIR}/${symbol}.S)
  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/bpf_image.S.in ${wrapper} @ONLY)
  set_source_files_properties(${wrapper} PROPERTIES OBJECT_DEPENDS ${object})
  target_sources(${target} PRIVATE ${wrapper})
endfunction()
