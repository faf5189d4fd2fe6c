# The static build is for boards, and does without LZO.
if(TRUESTACK_STATIC)
  ts_layer(stack USES ts_space PACKAGES libdeflate libzstd)
else()
  ts_layer(stack USES ts_space PACKAGES libdeflate libzstd lzo2)
  target_compile_definitions(ts_stack PRIVATE TS_WITH_LZO)
endif()
