# Copies a function to fresh memory and runs it there. To cross-compile, set CC.
TRUESTACK ?= ../../build/truestack
OUT ?= ../../build/copy-function
CFLAGS ?= -O2

$(OUT)/copy: copy.c $(OUT)/checksum.o $(OUT)/sizes.h
	$(CC) $(CFLAGS) -include $(OUT)/sizes.h -o $@ copy.c $(OUT)/checksum.o

# This step fails, and says why, if a change to checksum.c or its flags ties it to its address.
$(OUT)/sizes.h: $(OUT)/checksum.o
	$(TRUESTACK) functions $< checksum --require-movable --header -o $@

$(OUT)/checksum.o: checksum.c
	mkdir -p $(OUT)
	$(CC) $(CFLAGS) -fno-stack-protector -c -o $@ $<
