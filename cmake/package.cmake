# The manual, and the Debian package that `make deb` builds.
install(FILES README.md CHANGELOG.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)
install(FILES LICENSE TYPE DOC RENAME copyright)

file(WRITE ${PROJECT_BINARY_DIR}/triggers "activate-noawait ldconfig\n")
set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The truestack authors")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION devel)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${PROJECT_BINARY_DIR}/triggers)
# In order: to trace other architectures, to show instructions, and to link libtruestack.a.
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "qemu-user, binutils, libzydis-dev")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
    "A sampler, an exact tracer, a backtrace library, function sizes and a CFI checker
for programs with or without frame pointers, unwind tables and symbols.")
include(CPack)
