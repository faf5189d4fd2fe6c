ts_layer(runtimes USES ts_process)
