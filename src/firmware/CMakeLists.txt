ts_layer(firmware USES ts_stack ts_samples)
install(DIRECTORY target/ DESTINATION ${CMAKE_INSTALL_DATADIR}/truestack/firmware)
