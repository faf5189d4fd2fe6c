BUILD ?= build
PREFIX ?= /usr/local
JOBS ?= $(shell nproc)
configure = cmake -S . -G Ninja --log-level=WARNING $(CMAKE_FLAGS)

.PHONY: all with-tests test demo bench install deb clean

all:
	@scripts/install-packages build
	$(configure) -B $(BUILD) -DCMAKE_INSTALL_PREFIX=$(PREFIX)
	cmake --build $(BUILD)

with-tests:
	@scripts/install-packages build test
	$(configure) -B $(BUILD) -DTRUESTACK_TESTS=ON
	cmake --build $(BUILD)

test: with-tests
	ctest --test-dir $(BUILD) -j$(JOBS) --output-on-failure

demo: all
	$(CC) -O2 -g -o $(BUILD)/demo examples/demo/demo.c examples/demo/demo-$$(dpkg --print-architecture).S
	cd $(BUILD) && ./truestack record -- ./demo 1000
	@echo "The flame graph is $(abspath $(BUILD))/truestack.html"

bench: with-tests
	@scripts/install-packages bench
	TRUESTACK_BUILD=$(BUILD) bench/run $(ONLY)

install: all
	DESTDIR=$(DESTDIR) cmake --install $(BUILD)

deb:
	@scripts/install-packages build deb
	$(configure) -B $(BUILD)/deb -DCMAKE_INSTALL_PREFIX=/usr
	cmake --build $(BUILD)/deb
	cd $(BUILD)/deb && cpack -B ..

clean:
	rm -rf $(BUILD)
