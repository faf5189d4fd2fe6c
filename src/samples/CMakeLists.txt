ts_layer(samples USES ts_base)
