ts_layer(core FOLDERS base isa image analysis unwind calls USES Zydis)
target_compile_options(ts_core PRIVATE -ffreestanding -fno-stack-protector)
