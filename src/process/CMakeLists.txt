ts_layer(process USES ts_base PACKAGES libbpf)

include(bpf.cmake)
ts_embed_bpf(ts_process ts_sleeper_image bpf/sleeper.bpf.c)
