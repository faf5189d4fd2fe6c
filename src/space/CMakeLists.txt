ts_layer(space USES ts_process ts_symbols)
