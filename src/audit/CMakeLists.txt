ts_layer(audit USES ts_symbols PACKAGES jansson)
