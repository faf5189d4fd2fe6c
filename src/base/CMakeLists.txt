ts_layer(base USES ts_core PACKAGES glib-2.0)
