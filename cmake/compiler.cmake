# Language, warnings and sanitizers, for every target of this project.

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes
                    -Wold-style-definition -Wformat=2 -Wpointer-arith -Wredundant-decls)

if(ZCOLL_WERROR)
  add_compile_options(-Werror)
endif()
if(ZCOLL_DEBUG_INFO)
  add_compile_options(-g)
endif()
if(ZCOLL_SANITIZE)
  add_compile_options(-fsanitize=${ZCOLL_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer -g -UNDEBUG)
  add_link_options(-fsanitize=${ZCOLL_SANITIZE})
endif()
if(ZCOLL_SANITIZE STREQUAL "thread" AND CMAKE_C_COMPILER_ID STREQUAL "GNU")
  # TSan does not model fences. That can give a false report, but cannot hide a race.
  add_compile_options(-Wno-tsan)
endif()
