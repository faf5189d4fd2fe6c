ts_layer(profile USES ts_base)
