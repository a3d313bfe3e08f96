// Takes the place of vLLM's header of this name, which needs Python's headers. vLLM only loads the library, for the
// operators that it registers with torch, so it has no Python module in it.
#pragma once
#define TORCH_LIBRARY_EXPAND(NAME, MODULE) TORCH_LIBRARY(NAME, MODULE)
#define REGISTER_EXTENSION(NAME)
