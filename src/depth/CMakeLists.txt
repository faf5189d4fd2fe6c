ts_layer(depth USES ts_audit)
