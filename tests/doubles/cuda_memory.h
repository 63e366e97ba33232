/* What the doubles ask the simulated driver. They never load it themselves. */
#ifndef DOUBLES_CUDA_MEMORY_H
#define DOUBLES_CUDA_MEMORY_H

#include "driver.h"
#include <stdio.h>
#include <stdlib.h>

CUresult cuPointerGetAttribute(void *value, int attribute, CUdeviceptr address);
CUresult cuLaunchHostFunc(CUstream stream, void (*function)(void *), void *argument);
CUresult cuSimHostAlias(char **alias, const void *address);

static inline int driver_loaded(void) {
    static _Atomic int loaded;
    if (!loaded)
        loaded = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD) != NULL;
    return loaded;
}

/* Where the CPU can reach this device memory; NULL for host memory. */
static inline char *device_alias(const void *address) {
    char *alias;
    return driver_loaded() && !CU_TRY(cuSimHostAlias, &alias, address) ? alias : NULL;
}

static inline int cuda_pinned(const void *address) {
    enum { MEMORY_TYPE = 2, MEMORY_TYPE_HOST = 1 };
    unsigned type;
    return driver_loaded() && !CU_TRY(cuPointerGetAttribute, &type, MEMORY_TYPE, (CUdeviceptr)address) &&
           type == MEMORY_TYPE_HOST;
}

static inline int cuda_managed(const void *address) {
    enum { IS_MANAGED = 8 };
    unsigned managed = 0;
    return driver_loaded() && !CU_TRY(cuPointerGetAttribute, &managed, IS_MANAGED, (CUdeviceptr)address) && managed;
}

#endif
