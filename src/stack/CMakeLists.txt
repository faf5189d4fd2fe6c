ts_layer(stack USES ts_samples)
