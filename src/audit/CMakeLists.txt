ts_layer(audit USES ts_symbols ts_formats PACKAGES jansson libelf)
