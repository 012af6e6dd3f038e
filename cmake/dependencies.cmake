# What the library is built on.

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)

pkg_check_modules(ZCOLL_LIBS REQUIRED IMPORTED_TARGET libczmq libzmq libssl>=3 libcrypto>=3)
pkg_check_modules(ZCOLL_JANSSON REQUIRED IMPORTED_TARGET jansson)
# The module was renamed in version 6.
pkg_search_module(ZCOLL_MSGPACK REQUIRED IMPORTED_TARGET msgpack-c msgpack)
find_path(ZCOLL_UTHASH_INCLUDE_DIR uthash.h REQUIRED)
find_path(ZCOLL_XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

add_library(zcoll_dependencies INTERFACE)
target_link_libraries(zcoll_dependencies INTERFACE PkgConfig::ZCOLL_LIBS PkgConfig::ZCOLL_JANSSON
                      PkgConfig::ZCOLL_MSGPACK Threads::Threads m)
target_include_directories(zcoll_dependencies SYSTEM INTERFACE ${ZCOLL_UTHASH_INCLUDE_DIR}
                           ${ZCOLL_XXHASH_INCLUDE_DIR})
target_compile_definitions(zcoll_dependencies INTERFACE XXH_INLINE_ALL=)

# The same as plain linker flags, for those who link libzcoll.a.
set(zcoll_link_flags ${ZCOLL_LIBS_LDFLAGS} ${ZCOLL_JANSSON_LDFLAGS} ${ZCOLL_MSGPACK_LDFLAGS}
    -pthread -lm)
list(REMOVE_DUPLICATES zcoll_link_flags)
