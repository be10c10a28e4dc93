/* The part of the NVRTC ABI that cudnn_fe uses, which CUDA 12 and 13 share.
 * tests/test_abi.py checks every signature against NVIDIA's header. */
#pragma once

#include "symbols.h"

#define NVRTC_FUNCTIONS(F) \
    F(int, nvrtcVersion, (int *, int *)) \
    F(const char *, nvrtcGetErrorString, (int)) \
    F(int, nvrtcGetNumSupportedArchs, (int *)) \
    F(int, nvrtcGetSupportedArchs, (int *)) \
    F(int, nvrtcCreateProgram, (void **, const char *, const char *, int, const char *const *, const char *const *)) \
    F(int, nvrtcDestroyProgram, (void **)) \
    F(int, nvrtcCompileProgram, (void *, int, const char *const *)) \
    F(int, nvrtcGetProgramLogSize, (void *, size_t *)) \
    F(int, nvrtcGetProgramLog, (void *, char *)) \
    F(int, nvrtcGetCUBINSize, (void *, size_t *)) \
    F(int, nvrtcGetCUBIN, (void *, char *)) \
    F(int, nvrtcGetPTXSize, (void *, size_t *)) \
    F(int, nvrtcGetPTX, (void *, char *))

typedef struct { NVRTC_FUNCTIONS(FUNCTION_POINTER) } NvrtcApi;
#define NVRTC_SYMBOLS (NVRTC_FUNCTIONS(FUNCTION_NAME))
