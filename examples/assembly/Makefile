TRUESTACK ?= truestack

apply: main.c sum.o
	$(CC) -o $@ $^

%.o: %.asm
	nasm -f elf64 -o $@ $<
	$(TRUESTACK) fix -q $@ -o $@

.DELETE_ON_ERROR:
