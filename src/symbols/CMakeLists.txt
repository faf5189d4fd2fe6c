ts_layer(symbols USES ts_base iberty PACKAGES libdw libdeflate liblzma libzstd)
