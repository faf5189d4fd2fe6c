project('apply', 'c')

plain = custom_target(input: 'sum.asm', output: 'sum.o',
                      command: ['nasm', '-f', 'elf64', '-o', '@OUTPUT@', '@INPUT@'])

# For GNU assembler sources, the input is a static library's extract_objects().
fixed = custom_target(input: plain, output: 'sum.fixed.o',
                      command: ['truestack', 'fix', '-q', '@INPUT@', '-o', '@OUTPUT@'])

executable('apply', 'main.c', fixed)
