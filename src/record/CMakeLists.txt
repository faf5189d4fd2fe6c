ts_layer(record USES ts_formats ts_samples ts_process)
