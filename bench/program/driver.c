#include "driver.h"

#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    STREAM_NON_BLOCKING = 1,
    MEM_ATTACH_GLOBAL = 1,
    MEMORYTYPE_HOST = 1,
    MEMORYTYPE_DEVICE = 2,
    MEM_ALLOCATION_TYPE_PINNED = 1,
    MEM_LOCATION_TYPE_DEVICE = 1,
    MEM_ACCESS_READWRITE = 3,
    DEVICE_ATTRIBUTE_MPS_ENABLED = 133,
    THREADS_PER_BLOCK = 256,
};

/* One end of a CUDA_MEMCPY2D. */
typedef struct {
    size_t x, y;
    int memory_type;
    const void *host, *device, *array;
    size_t pitch;
} End;

typedef struct {
    End from, to;
    size_t width, rows;
} Copy2D;

typedef struct {
    int type, handle_types, location_type, location;
    void *win32;
    unsigned char flags[8];
} AllocationProperties;

typedef struct {
    int location_type, location, flags;
} Access;

#define DRIVER_CALLS(X)                                                                            \
    X(cuInit, unsigned)                                                                            \
    X(cuDeviceGetCount, int *)                                                                     \
    X(cuDeviceGet, int *, int)                                                                     \
    X(cuDeviceGetAttribute, int *, int, int)                                                       \
    X(cuDevicePrimaryCtxRetain, void **, int)                                                      \
    X(cuCtxSetCurrent, void *)                                                                     \
    X(cuStreamCreate, void **, unsigned)                                                           \
    X(cuStreamSynchronize, void *)                                                                 \
    X(cuMemGetInfo_v2, size_t *, size_t *)                                                         \
    X(cuMemAlloc_v2, char **, size_t)                                                              \
    X(cuMemAllocAsync, char **, size_t, void *)                                                    \
    X(cuMemAllocManaged, char **, size_t, unsigned)                                                \
    X(cuMemHostAlloc, char **, size_t, unsigned)                                                   \
    X(cuMemGetAllocationGranularity, size_t *, const AllocationProperties *, int)                  \
    X(cuMemAddressReserve, char **, size_t, size_t, char *, uint64_t)                              \
    X(cuMemCreate, uint64_t *, size_t, const AllocationProperties *, uint64_t)                     \
    X(cuMemMap, char *, size_t, size_t, uint64_t, uint64_t)                                        \
    X(cuMemSetAccess, char *, size_t, const Access *, size_t)                                      \
    X(cuMemcpyDtoHAsync_v2, void *, const void *, size_t, void *)                                  \
    X(cuMemcpyHtoDAsync_v2, void *, const void *, size_t, void *)                                  \
    X(cuMemcpy2DAsync_v2, const Copy2D *, void *)                                                  \
    X(cuMemsetD8Async, void *, unsigned char, size_t, void *)                                      \
    X(cuModuleLoadData, void **, const char *)                                                     \
    X(cuModuleGetFunction, void **, void *, const char *)                                          \
    X(cuLaunchKernel, void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,          \
      unsigned, void *, void **, void **)

#define DECLARE(name, ...) static int (*name)(__VA_ARGS__);
DRIVER_CALLS(DECLARE)

#define NOT_FOUND 500
#define TRY(name, ...) (name ? name(__VA_ARGS__) : NOT_FOUND)
#define MUST(name, ...) must(#name, TRY(name, __VA_ARGS__))

static int device;
static void *context;
static _Thread_local void *stream;

static void must(const char *call, int code) {
    if (code != 0) {
        fprintf(stderr, "mpibench: %s failed with CUDA error %d\n", call, code);
        exit(1);
    }
}

/* Some MPIs need the context before MPI_Init, so the rank comes from the launcher. */
static int local_rank(void) {
    const char *names[] = {"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        const char *value = getenv(names[i]);
        if (value) return atoi(value);
    }
    return 0;
}

void driver_open(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_GLOBAL);
    if (!library) {
        fprintf(stderr, "mpibench: no CUDA driver: %s\n", dlerror());
        exit(1);
    }
#define RESOLVE(name, ...) *(void **)&name = dlsym(library, #name);
    DRIVER_CALLS(RESOLVE)
    int devices = 1;
    MUST(cuInit, 0);
    MUST(cuDeviceGetCount, &devices);
    MUST(cuDeviceGet, &device, local_rank() % devices);
    MUST(cuDevicePrimaryCtxRetain, &context, device);
    driver_bind_thread();
}

void driver_bind_thread(void) {
    if (stream) return;
    MUST(cuCtxSetCurrent, context);
    MUST(cuStreamCreate, &stream, STREAM_NON_BLOCKING);
}

int driver_under_mps(void) {
    int enabled = 0;
    return TRY(cuDeviceGetAttribute, &enabled, DEVICE_ATTRIBUTE_MPS_ENABLED, device) ? -1 : enabled;
}

size_t driver_free_bytes(void) {
    size_t available = 0, total = 0;
    MUST(cuMemGetInfo_v2, &available, &total);
    return available;
}

static char *allocate_vmm(size_t bytes) {
    AllocationProperties properties = {.type = MEM_ALLOCATION_TYPE_PINNED,
                                       .location_type = MEM_LOCATION_TYPE_DEVICE,
                                       .location = device};
    Access access = {MEM_LOCATION_TYPE_DEVICE, device, MEM_ACCESS_READWRITE};
    size_t grain = 0;
    if (TRY(cuMemGetAllocationGranularity, &grain, &properties, 0)) return NULL;
    bytes = (bytes + grain - 1) / grain * grain;
    char *address = NULL;
    uint64_t handle = 0;
    bool failed = TRY(cuMemAddressReserve, &address, bytes, 0, NULL, 0) ||
                  TRY(cuMemCreate, &handle, bytes, &properties, 0) ||
                  TRY(cuMemMap, address, bytes, 0, handle, 0) ||
                  TRY(cuMemSetAccess, address, bytes, &access, 1);
    return failed ? NULL : address;
}

char *driver_allocate(Kind kind, size_t bytes) {
    char *address = NULL;
    switch (kind) {
    case DEVICE: return TRY(cuMemAlloc_v2, &address, bytes) ? NULL : address;
    case POOL: return TRY(cuMemAllocAsync, &address, bytes, stream) ? NULL : address;
    case VMM: return allocate_vmm(bytes);
    case MANAGED: return TRY(cuMemAllocManaged, &address, bytes, MEM_ATTACH_GLOBAL) ? NULL : address;
    default: return posix_memalign((void **)&address, 4096, bytes) ? NULL : address;
    }
}

char *driver_allocate_pinned(size_t bytes) {
    char *address = NULL;
    MUST(cuMemHostAlloc, &address, bytes, 0);
    return address;
}

void driver_download(void *host, const void *from, size_t bytes) {
    MUST(cuMemcpyDtoHAsync_v2, host, from, bytes, stream);
}

void driver_upload(void *to, const void *host, size_t bytes) {
    MUST(cuMemcpyHtoDAsync_v2, to, host, bytes, stream);
}

void driver_download_rows(void *host, const void *from, size_t pitch, size_t width, size_t rows) {
    Copy2D copy = {{.memory_type = MEMORYTYPE_DEVICE, .device = from, .pitch = pitch},
                   {.memory_type = MEMORYTYPE_HOST, .host = host, .pitch = width}, width, rows};
    MUST(cuMemcpy2DAsync_v2, &copy, stream);
}

void driver_upload_rows(void *to, const void *host, size_t pitch, size_t width, size_t rows) {
    Copy2D copy = {{.memory_type = MEMORYTYPE_HOST, .host = host, .pitch = width},
                   {.memory_type = MEMORYTYPE_DEVICE, .device = to, .pitch = pitch}, width, rows};
    MUST(cuMemcpy2DAsync_v2, &copy, stream);
}

void driver_set(void *to, unsigned char value, size_t bytes) {
    MUST(cuMemsetD8Async, to, value, bytes, stream);
}

void driver_launch(void *kernel, unsigned threads, void **arguments) {
    unsigned blocks = (threads + THREADS_PER_BLOCK - 1) / THREADS_PER_BLOCK;
    MUST(cuLaunchKernel, kernel, blocks, 1, 1, THREADS_PER_BLOCK, 1, 1, 0, stream, arguments, NULL);
}

void driver_wait(void) { MUST(cuStreamSynchronize, stream); }

static void *load_module(const char *ptx_path) {
    FILE *file = fopen(ptx_path, "r");
    if (!file) return NULL;
    char *text = NULL;
    size_t capacity = 0;
    void *module = NULL;
    if (getdelim(&text, &capacity, '\0', file) < 0 || TRY(cuModuleLoadData, &module, text)) module = NULL;
    free(text);
    fclose(file);
    return module;
}

void *driver_kernel(const char *ptx_path, const char *name) {
    static void *module;
    void *kernel = NULL;
    if (!module && !(module = load_module(ptx_path))) return NULL;
    return TRY(cuModuleGetFunction, &kernel, module, name) ? NULL : kernel;
}
