ts_layer(record FOLDERS sources USES ts_formats ts_firmware ts_samples ts_process)
ts_embed_bpf(ts_record ts_sampler_image bpf/sampler.bpf.c)
