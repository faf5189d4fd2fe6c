# `make` builds the firmware, runs it under QEMU, and names the addresses that it prints.
TOOLS = arm-linux-gnueabihf-
OUT ?= ../../build/bare-metal
LIBRARY ?= $(OUT)/library/libtruestack-freestanding.a
# With the MMU off, an access that is not aligned faults.
MACHINE = -mno-unaligned-access
CFLAGS = -O2 $(MACHINE) -ffreestanding -fomit-frame-pointer -fno-pie -Wall -I../../include
LDFLAGS = -nostdlib -static -T firmware.ld -Wl,--build-id=none

run: $(OUT)/firmware.elf
	@timeout 60 qemu-system-arm -M virt -cpu cortex-a15 -nic none -display none -serial stdio \
	    -kernel $< </dev/null >$(OUT)/output
	@grep -v ^0x $(OUT)/output
	@grep ^0x $(OUT)/output | $(TOOLS)addr2line -afp -e $< | cut -d' ' -f1,2

$(OUT)/firmware.elf: start.S firmware.c runtime.c firmware.ld $(LIBRARY)
	$(TOOLS)gcc $(CFLAGS) $(LDFLAGS) -o $@ $(filter-out %.ld,$^) -lgcc

$(OUT)/library/libtruestack-freestanding.a:
	cmake -S ../.. -B $(OUT)/library -G Ninja -DTRUESTACK_LIBRARY_ONLY=ON \
	    -DCMAKE_C_COMPILER=$(TOOLS)gcc -DCMAKE_C_FLAGS=$(MACHINE)
	cmake --build $(OUT)/library --target truestack_freestanding

.PHONY: run
