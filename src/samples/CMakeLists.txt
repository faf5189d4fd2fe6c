ts_layer(samples USES ts_profile ts_space)
