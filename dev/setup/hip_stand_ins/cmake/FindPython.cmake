# Nothing is linked, so a Python with no development files will do.
set(Python_FOUND TRUE)
function(Python_add_library name kind)
  cmake_parse_arguments(ARG WITH_SOABI USE_SABI "" ${ARGN})
  add_library(${name} ${kind} ${ARG_UNPARSED_ARGUMENTS})
endfunction()
