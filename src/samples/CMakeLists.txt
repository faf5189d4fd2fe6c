ts_layer(samples USES ts_profile ts_process ts_symbols)
