/* The optional C API of mpistage, for C and C++.
 *
 * There is nothing to link (only -ldl, before glibc 2.34). Each function looks for the library in the
 * running process, and returns 0 or NULL without it. Any thread may call them, at any time. */
#ifndef MPISTAGE_H
#define MPISTAGE_H

#include <dlfcn.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

enum mpistage_route {
    MPISTAGE_NATIVE,
    MPISTAGE_STAGED,
    MPISTAGE_EXPRESS_HOST,
    MPISTAGE_EXPRESS_DEVICE,
    MPISTAGE_ROUTES
};

enum mpistage_pool {
    MPISTAGE_PINNED,
    MPISTAGE_PAGEABLE,
    MPISTAGE_HOST_ARENA,
    MPISTAGE_DEVICE_ARENA,
    MPISTAGE_POOLS
};

/* What this process has done so far. */
struct mpistage_counters {
    uint64_t messages[MPISTAGE_ROUTES]; /* sent and received */
    uint64_t bytes[MPISTAGE_ROUTES];
    uint64_t held_bytes[MPISTAGE_POOLS];
    uint64_t peak_bytes[MPISTAGE_POOLS];
    uint64_t fallbacks; /* times that a slower route had to be taken */
};

/* Private: stores the library's function `name`, or NULL, in `function`. It asks the loader once. */
static inline void mpistage_find_(void **cache, const char *name, void *function) {
    void *found = __atomic_load_n(cache, __ATOMIC_RELAXED);
    if (!found) {
        /* NULL is RTLD_DEFAULT, which is declared only under _GNU_SOURCE. */
        found = dlsym(NULL, name);
        if (!found) {
            dlerror();
            found = cache;
        }
        __atomic_store_n(cache, found, __ATOMIC_RELAXED);
    }
    if (found == cache)
        found = NULL;
    memcpy(function, &found, sizeof found);
}

/* 1 if the library takes care of device pointers: it is loaded, and its mode is auto or stage. */
static inline int mpistage_active(void) {
    static void *cache;
    int (*call)(void);
    mpistage_find_(&cache, "mpistage_v1_active", &call);
    return call ? call() : 0;
}

/* The version of the loaded library, in any mode, such as "0.1.0". */
static inline const char *mpistage_version(void) {
    static void *cache;
    const char *(*call)(void);
    mpistage_find_(&cache, "mpistage_v1_version", &call);
    return call ? call() : NULL;
}

/* Fills in `counters` and returns 1. Without the library they are all zero. */
static inline int mpistage_get_counters(struct mpistage_counters *counters) {
    static void *cache;
    int (*call)(struct mpistage_counters *);
    if (!counters)
        return 0;
    memset(counters, 0, sizeof *counters);
    mpistage_find_(&cache, "mpistage_v1_get_counters", &call);
    return call ? call(counters) : 0;
}

/* From now on, this process's transfers wait for earlier work on `stream` (a cudaStream_t or a
 * CUstream) in place of the legacy default stream. NULL goes back to that one: do so before you
 * destroy the stream.
 *
 * Returns 1 if the library will wait. After 0, synchronise the stream yourself before you call MPI. */
static inline int mpistage_order_after(void *stream) {
    static void *cache;
    int (*call)(void *);
    mpistage_find_(&cache, "mpistage_v1_order_after", &call);
    return call ? call(stream) : 0;
}

#ifdef __cplusplus
}
#endif

#endif
