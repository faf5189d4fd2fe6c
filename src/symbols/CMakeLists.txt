ts_layer(symbols USES ts_runtimes iberty PACKAGES libdw libelf zlib liblzma libzstd)
