// torch names this type in a declaration; vLLM never calls the library.
#pragma once
typedef void* hipblasLtHandle_t;
