ts_layer(process USES ts_base)
