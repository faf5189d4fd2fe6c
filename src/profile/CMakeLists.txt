ts_layer(profile USES ts_symbols m)
