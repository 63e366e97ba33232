/* The few CUDA driver calls that the benchmark makes. The driver is opened at run time, so the
 * program builds without a toolkit and can also run as a process that has no CUDA in it. */
#ifndef BENCH_DRIVER_H
#define BENCH_DRIVER_H

#include <stdbool.h>
#include <stddef.h>

typedef enum { DEVICE, POOL, VMM, MANAGED, HOST, KINDS } Kind;

/* Makes a context on one GPU, chosen by the launcher's local rank. */
void driver_open(void);
/* Gives the calling thread the context and a stream of its own. */
void driver_bind_thread(void);
/* 1 or 0; -1 where the driver is too old to say. */
int driver_under_mps(void);
size_t driver_free_bytes(void);

/* NULL where the driver lacks this kind of memory. Nothing is freed before exit. */
char *driver_allocate(Kind kind, size_t bytes);
char *driver_allocate_pinned(size_t bytes);

/* These go on the calling thread's stream; driver_wait completes them. */
void driver_download(void *host, const void *device, size_t bytes);
void driver_upload(void *device, const void *host, size_t bytes);
void driver_download_rows(void *host, const void *device, size_t pitch, size_t width, size_t rows);
void driver_upload_rows(void *device, const void *host, size_t pitch, size_t width, size_t rows);
void driver_set(void *device, unsigned char value, size_t bytes);
void driver_launch(void *kernel, unsigned threads, void **arguments);
void driver_wait(void);

/* NULL where the PTX file is missing or the driver cannot load it. */
void *driver_kernel(const char *ptx_path, const char *name);

#endif
