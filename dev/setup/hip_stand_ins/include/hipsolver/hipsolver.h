// torch names these types in declarations; vLLM never calls the library.
#pragma once
typedef void* hipsolverHandle_t;
typedef hipsolverHandle_t hipsolverDnHandle_t;
typedef int hipsolverStatus_t;
