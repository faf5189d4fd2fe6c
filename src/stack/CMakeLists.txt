ts_layer(stack USES ts_space)
