/* Buffers in every kind of memory, between guard bytes.
 *
 * Reads and writes use a non-blocking stream and wait for that stream alone, so they never hide a wait that
 * the library left out. They leave the thread's current context as it was. CUDA starts with the first
 * buffer that needs it. With TEST_HOST_ONLY=1 every buffer is host memory and the driver is never opened. */
#ifndef TEST_BUFFER_H
#define TEST_BUFFER_H

#include "check.h"
#include "driver.h"
#include <pthread.h>

enum kind { HOST, PINNED, DEVICE, POOL, VMM, MANAGED, KINDS };
enum { GUARD_BYTES = 256, GUARD = 0xa5, BLANK = 0xee };

typedef struct {
    char *at; /* what MPI is given */
    size_t bytes;
    enum kind kind;
    char *base;
    size_t chunk; /* VMM: the size of each of the two mappings */
} buffer;

static struct {
    pthread_mutex_t lock;
    CUdevice device;
    CUcontext context;
    CUstream stream;
} gpu = {.lock = PTHREAD_MUTEX_INITIALIZER};

HELPER const char *kind_name(enum kind kind) {
    static const char *const names[] = {"host", "pinned", "device", "pool", "vmm", "managed"};
    return names[kind];
}

HELPER int host_only(void) { return getenv("TEST_HOST_ONLY") != NULL; }

/* Starts CUDA on device `rank` modulo their number. The first caller keeps the context current. */
HELPER void gpu_start(void) {
    pthread_mutex_lock(&gpu.lock);
    if (!gpu.context) {
        int count;
        CU(cuInit, 0);
        CU(cuDeviceGetCount, &count);
        CU(cuDeviceGet, &gpu.device, rank % count);
        CU(cuDevicePrimaryCtxRetain, &gpu.context, gpu.device);
        CU(cuCtxSetCurrent, gpu.context);
        CU(cuStreamCreate, &gpu.stream, CU_STREAM_NON_BLOCKING);
    }
    pthread_mutex_unlock(&gpu.lock);
}

/* As cudaDeviceReset: every buffer but host ones is gone, and the next one starts CUDA again. */
HELPER void gpu_reset(void) {
    if (gpu.context)
        CU(cuDevicePrimaryCtxReset_v2, gpu.device);
    gpu.context = NULL;
}

HELPER void gpu_enter(void) {
    gpu_start();
    CU(cuCtxPushCurrent_v2, gpu.context);
}

HELPER void gpu_leave(void) {
    CUcontext left;
    CU(cuStreamSynchronize, gpu.stream);
    CU(cuCtxPopCurrent_v2, &left);
}

/* Offsets count from `at`, and may reach into the guards. */
HELPER void buffer_write(buffer b, ptrdiff_t offset, const void *from, size_t bytes) {
    if (b.kind < DEVICE) {
        memcpy(b.at + offset, from, bytes);
    } else if (bytes) {
        gpu_enter();
        CU(cuMemcpyHtoDAsync_v2, (CUdeviceptr)(b.at + offset), from, bytes, gpu.stream);
        gpu_leave();
    }
}

HELPER void buffer_read(buffer b, ptrdiff_t offset, void *to, size_t bytes) {
    if (b.kind < DEVICE) {
        memcpy(to, b.at + offset, bytes);
    } else if (bytes) {
        gpu_enter();
        CU(cuMemcpyDtoHAsync_v2, to, (CUdeviceptr)(b.at + offset), bytes, gpu.stream);
        gpu_leave();
    }
}

/* A host picture of a blank buffer, guards included. */
HELPER char *buffer_blank_image(buffer b) {
    char *image = host_new(b.bytes + 2 * GUARD_BYTES);
    memset(image, GUARD, GUARD_BYTES);
    memset(image + GUARD_BYTES, BLANK, b.bytes);
    memset(image + GUARD_BYTES + b.bytes, GUARD, GUARD_BYTES);
    return image;
}

/* Sets every byte to BLANK and renews the guards. */
HELPER void buffer_clear(buffer b) {
    char *image = buffer_blank_image(b);
    buffer_write(b, -GUARD_BYTES, image, b.bytes + 2 * GUARD_BYTES);
    free(image);
}

HELPER void buffer_fill(buffer b, uint64_t seed) {
    char *data = host_new(b.bytes);
    pattern(data, b.bytes, seed);
    buffer_write(b, 0, data, b.bytes);
    free(data);
}

HELPER void buffer_check(const char *file, int line, buffer b, const void *want, size_t bytes) {
    CHECK(bytes <= b.bytes);
    char *image = buffer_blank_image(b), *got = host_new(b.bytes + 2 * GUARD_BYTES);
    memcpy(image + GUARD_BYTES, want, bytes);
    buffer_read(b, -GUARD_BYTES, got, b.bytes + 2 * GUARD_BYTES);
    check_bytes(file, line, got + GUARD_BYTES, image + GUARD_BYTES, b.bytes);
    if (memcmp(got, image, b.bytes + 2 * GUARD_BYTES))
        test_fail(file, line, "a guard of a %s buffer of %zu bytes was written", kind_name(b.kind), b.bytes);
    free(image);
    free(got);
}

HELPER void buffer_check_pattern(const char *file, int line, buffer b, uint64_t seed, size_t bytes) {
    char *want = host_new(bytes);
    pattern(want, bytes, seed);
    buffer_check(file, line, b, want, bytes);
    free(want);
}

/* The buffer starts with these `bytes` bytes, the rest is BLANK, and the guards are whole. */
#define CHECK_BUFFER(b, want, bytes) buffer_check(__FILE__, __LINE__, b, want, bytes)
/* The same, for the bytes that buffer_fill(seed) writes. */
#define CHECK_PATTERN(b, seed, bytes) buffer_check_pattern(__FILE__, __LINE__, b, seed, bytes)

/* Two separate mappings side by side; gives the offset at which `bytes` lie across the seam. */
HELPER size_t buffer_map_chunks(buffer *b, size_t bytes) {
    CUmemLocation here = {CU_MEM_LOCATION_TYPE_DEVICE, gpu.device};
    CUmemAllocationProp prop = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = here};
    CUmemAccessDesc access = {here, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    size_t grain, before_seam = bytes / 2 / GUARD_BYTES * GUARD_BYTES;
    CUdeviceptr base;
    CU(cuMemGetAllocationGranularity, &grain, &prop, 0);
    b->chunk = (bytes - before_seam + grain - 1) / grain * grain;
    CU(cuMemAddressReserve, &base, 2 * b->chunk, 0, 0, 0);
    for (size_t i = 0; i < 2; i++) {
        CUmemHandle handle;
        CU(cuMemCreate, &handle, b->chunk, &prop, 0);
        CU(cuMemMap, base + i * b->chunk, b->chunk, 0, handle, 0);
        CU(cuMemRelease, handle);
    }
    CU(cuMemSetAccess, base, 2 * b->chunk, &access, 1);
    b->base = (char *)base;
    return b->chunk - before_seam;
}

/* A blank buffer that starts `skew` bytes past an aligned address. */
HELPER buffer buffer_new_skewed(enum kind kind, size_t bytes, size_t skew) {
    buffer b = {.bytes = bytes, .kind = host_only() ? HOST : kind};
    size_t total = skew + bytes + 2 * GUARD_BYTES, start = 0;
    if (b.kind == HOST) {
        b.base = host_new(total);
    } else {
        CUdeviceptr address = 0;
        gpu_enter();
        if (kind == PINNED) {
            void *pinned;
            CU(cuMemHostAlloc, &pinned, total, 0);
            address = (CUdeviceptr)pinned;
        } else if (kind == DEVICE) {
            CU(cuMemAlloc_v2, &address, total);
        } else if (kind == POOL) {
            CU(cuMemAllocAsync, &address, total, gpu.stream);
        } else if (kind == MANAGED) {
            CU(cuMemAllocManaged, &address, total, CU_MEM_ATTACH_GLOBAL);
        }
        b.base = (char *)address;
        if (kind == VMM)
            start = buffer_map_chunks(&b, total);
        gpu_leave();
    }
    b.at = b.base + start + skew + GUARD_BYTES;
    buffer_clear(b);
    return b;
}

HELPER buffer buffer_new(enum kind kind, size_t bytes) { return buffer_new_skewed(kind, bytes, 0); }

HELPER buffer buffer_filled(enum kind kind, size_t bytes, uint64_t seed) {
    buffer b = buffer_new(kind, bytes);
    buffer_fill(b, seed);
    return b;
}

HELPER void buffer_free(buffer b) {
    if (b.kind == HOST) {
        free(b.base);
        return;
    }
    CUdeviceptr base = (CUdeviceptr)b.base;
    gpu_enter();
    if (b.kind == PINNED) {
        CU(cuMemFreeHost, b.base);
    } else if (b.kind == POOL) {
        CU(cuMemFreeAsync, base, gpu.stream);
    } else if (b.kind == VMM) {
        CU(cuMemUnmap, base, b.chunk);
        CU(cuMemUnmap, base + b.chunk, b.chunk);
        CU(cuMemAddressFree, base, 2 * b.chunk);
    } else {
        CU(cuMemFree_v2, base);
    }
    gpu_leave();
}

#endif
