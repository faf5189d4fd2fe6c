# The static build is for boards, and does without LZO.
if(TRUESTACK_STATIC)
  ts_layer(stack USES ts_space PACKAGES zlib libzstd)
else()
  ts_layer(stack USES ts_space PACKAGES zlib libzstd lzo2)
  target_compile_definitions(ts_stack PRIVATE TS_WITH_LZO)
endif()
