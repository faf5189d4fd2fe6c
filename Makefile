BUILD ?= build
PREFIX ?= /usr/local
JOBS ?= $(shell nproc)
configure = cmake -S . -B $(BUILD) -G Ninja --log-level=WARNING -DCMAKE_INSTALL_PREFIX=$(PREFIX) $(CMAKE_FLAGS)

.PHONY: all test clean

all:
	@scripts/install-packages build
	$(configure)
	cmake --build $(BUILD)

test:
	@scripts/install-packages build test
	$(configure) -DTRUESTACK_TESTS=ON
	cmake --build $(BUILD)
	ctest --test-dir $(BUILD) -j$(JOBS) --output-on-failure

clean:
	rm -rf $(BUILD)
