ts_layer(symbols USES ts_base iberty PACKAGES libdw libelf libdeflate liblzma libzstd)
