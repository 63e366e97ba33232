/* Holds the simulated driver to its README, through its C interface. Two ranks, two GPUs.
 *
 * With a delay of minutes, work lands only when a wait covers it. With the argument `prompt` the delay is short. */
#include "test.h"
#include <errno.h>
#include <sys/wait.h>

typedef struct {
    char bytes[64];
} CUipcMemHandle;
typedef struct CUevent_st *CUevent;

CUresult cuPointerGetAttributes(unsigned count, int *which, void **values, CUdeviceptr address);
CUresult cuMemHostRegister_v2(void *address, size_t bytes, unsigned flags);
CUresult cuMemHostUnregister(void *address);
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream);
CUresult cuStreamQuery(CUstream stream);
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags);
CUresult cuStreamWriteValue32_v2(CUstream stream, CUdeviceptr address, uint32_t value, unsigned flags);
CUresult cuStreamWaitValue32_v2(CUstream stream, CUdeviceptr address, uint32_t value, unsigned flags);
CUresult cuStreamBeginCapture_v2(CUstream stream, int mode);
CUresult cuStreamIsCapturing(CUstream stream, int *status);
CUresult cuStreamEndCapture(CUstream stream, void **graph);
CUresult cuThreadExchangeStreamCaptureMode(int *mode);
CUresult cuEventCreate(CUevent *event, unsigned flags);
CUresult cuEventRecord(CUevent event, CUstream stream);
CUresult cuEventQuery(CUevent event);
CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address);
CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags);
CUresult cuMemExportToShareableHandle(int *descriptor, CUmemHandle handle, int type, unsigned long long flags);
CUresult cuMemImportFromShareableHandle(CUmemHandle *handle, long descriptor, int type);

enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_READY = 600, CONTEXT_IS_DESTROYED = 709, UNKNOWN = 999 };
enum { MEMORY_TYPE = 2, BUFFER_ID = 7, IS_MANAGED = 8 };
#define ADDRESS(pointer) ((CUdeviceptr)(pointer))

static uint64_t attribute(int which, const void *address) {
    uint64_t value = 0;
    CU(cuPointerGetAttributes, 1, &which, (void *[]){&value}, ADDRESS(address));
    return value;
}

static CUstream new_stream(unsigned flags) {
    CUstream stream;
    CU(cuStreamCreate, &stream, flags);
    return stream;
}

static volatile uint32_t *pinned_words(void) { return memset(buffer_new(PINNED, 64).at, 0, 64); }

static void allocations(void) {
    for (enum kind kind = HOST; kind < KINDS; kind++) {
        buffer b = buffer_filled(kind, 5000, kind);
        CHECK_PATTERN(b, kind, 5000);
        CHECK_EQ(attribute(MEMORY_TYPE, b.at), kind == HOST ? 0 : kind == PINNED ? 1 : 2);
        CHECK_EQ(attribute(IS_MANAGED, b.at), kind == MANAGED);
        /* The kernel reads as the CPU does, and reports a fault in place of raising it. */
        int ends[2];
        CHECK(!pipe(ends));
        CHECK_EQ(write(ends[1], b.at, 1) < 0 && errno == EFAULT, kind >= DEVICE && kind != MANAGED);
        buffer_free(b);
    }
    buffer old = buffer_new(DEVICE, 100);
    uint64_t id = attribute(BUFFER_ID, old.at);
    buffer_free(old);
    CHECK_EQ(attribute(BUFFER_ID, old.at), 0);
    buffer new = buffer_new(DEVICE, 100);
    CHECK(new.at == old.at && attribute(BUFFER_ID, new.at) > id);
    CHECK_EQ(CU_TRY(cuMemsetD8Async, ADDRESS(new.at), 0, 100 + GUARD_BYTES + 1, NULL), INVALID_VALUE);

    size_t free_bytes, total;
    CUdeviceptr all;
    CU(cuMemGetInfo_v2, &free_bytes, &total);
    CHECK_EQ(total, 64 * MiB);
    CHECK_EQ(CU_TRY(cuMemAlloc_v2, &all, free_bytes + 1), OUT_OF_MEMORY);
    CU(cuMemAlloc_v2, &all, free_bytes);
    CU(cuMemFree_v2, all);
}

static void stream_order(void) {
    volatile uint32_t *words = pinned_words();
    CUstream blocking = new_stream(0), apart = new_stream(CU_STREAM_NON_BLOCKING);
    CU(cuStreamWriteValue32_v2, apart, ADDRESS(words), 1, 0);
    CU(cuStreamWriteValue32_v2, blocking, ADDRESS(words + 1), 1, 0);
    CHECK_EQ(CU_TRY(cuStreamQuery, NULL), NOT_READY);
    CU(cuMemcpyAsync, ADDRESS(words + 2), ADDRESS(words + 1), 4, NULL);
    CU(cuMemcpyAsync, ADDRESS(words + 3), ADDRESS(words + 2), 4, blocking);
    CHECK(!words[1]);
    CU(cuStreamSynchronize, blocking);
    CHECK(words[3] && !words[0]);

    CUevent event;
    CU(cuEventCreate, &event, 0);
    CU(cuEventRecord, event, apart);
    CHECK_EQ(CU_TRY(cuEventQuery, event), NOT_READY);
    CU(cuStreamWaitEvent, blocking, event, 0);
    CU(cuStreamSynchronize, blocking);
    CHECK(words[0]);
}

static void early_returns(void) {
    buffer first = buffer_new(DEVICE, 8), second = buffer_new(DEVICE, 8);
    char data[8] = "arrived";
    CU(cuMemcpyHtoD_v2, ADDRESS(first.at), data, 8);
    memset(data, 0, 8);
    CU(cuMemcpyDtoDAsync_v2, ADDRESS(second.at), ADDRESS(first.at), 8, NULL);
    CHECK_BUFFER(first, "", 0);
    CU(cuMemcpyDtoH_v2, data, ADDRESS(second.at), 8);
    CHECK_BYTES(data, "arrived", 8);
}

static void registration(void) {
    static uint32_t pageable[4096];
    buffer b = buffer_new(DEVICE, sizeof pageable);
    CHECK_EQ(CU_TRY(cuStreamWriteValue32_v2, NULL, ADDRESS(pageable), 1, 0), INVALID_VALUE);
    CU(cuMemHostRegister_v2, pageable, 4096, 0);
    CHECK_EQ(CU_TRY(cuMemHostRegister_v2, pageable + 1, 4096, 0), 712);
    CHECK_EQ(CU_TRY(cuMemcpyAsync, ADDRESS(b.at), ADDRESS(pageable), 4097, NULL), INVALID_VALUE);
    CU(cuStreamWriteValue32_v2, NULL, ADDRESS(pageable), 7, 0);
    CU(cuCtxSynchronize);
    CHECK_EQ(pageable[0], 7);
    CU(cuMemHostUnregister, pageable);
    CHECK_EQ(attribute(MEMORY_TYPE, pageable), 0);
}

static void capture(void) {
    enum { GLOBAL = 0, RELAXED = 2, UNSUPPORTED = 900, INVALIDATED = 901, IMPLICIT = 906 };
    CUstream stream = new_stream(0);
    CUdeviceptr address;
    void *graph;
    int mode = RELAXED, status;
    CU(cuStreamBeginCapture_v2, stream, GLOBAL);
    CU(cuThreadExchangeStreamCaptureMode, &mode);
    CU(cuMemAlloc_v2, &address, 8);
    CU(cuThreadExchangeStreamCaptureMode, &mode);
    CHECK_EQ(CU_TRY(cuStreamIsCapturing, NULL, &status), IMPLICIT);
    CU(cuStreamEndCapture, stream, &graph);
    CU(cuStreamBeginCapture_v2, stream, GLOBAL);
    CHECK_EQ(CU_TRY(cuMemAlloc_v2, &address, 8), UNSUPPORTED);
    CHECK_EQ(CU_TRY(cuStreamEndCapture, stream, &graph), INVALIDATED);
}

static void reset(void) {
    buffer plain = buffer_new(DEVICE, 8), pinned = buffer_new(PINNED, 8);
    buffer pool = buffer_filled(POOL, 8, 1), vmm = buffer_filled(VMM, 8, 2);
    CU(cuMemsetD8Async, ADDRESS(pool.at), 0, 8, NULL);
    gpu_reset();
    CHECK_EQ(CU_TRY(cuCtxSynchronize), CONTEXT_IS_DESTROYED);
    CHECK(!attribute(MEMORY_TYPE, plain.at) && !attribute(MEMORY_TYPE, pinned.at));
    CHECK_PATTERN(pool, 1, 8);
    CHECK_PATTERN(vmm, 2, 8);
}

static void swap_with_peer(void *data, int bytes) {
    MPI_Sendrecv_replace(data, bytes, MPI_BYTE, !rank, 0, !rank, 0, WORLD, MPI_STATUS_IGNORE);
}

static int peer_access(void) { return !getenv("CUDA_SIM_PEER_ACCESS"); }

static void legacy_ipc(void) {
    buffer b = buffer_filled(DEVICE, 5000, rank);
    CUipcMemHandle handle;
    CUdeviceptr opened = 0;
    CU(cuIpcGetMemHandle, &handle, ADDRESS(b.base));
    swap_with_peer(&handle, sizeof handle);
    CHECK_EQ(CU_TRY(cuIpcOpenMemHandle_v2, &opened, handle, 1), peer_access() ? 0 : 205);
    b.at = (char *)opened + GUARD_BYTES;
    if (peer_access())
        CHECK_PATTERN(b, !rank, 5000);
}

static CUresult map_here(CUmemHandle handle, size_t bytes, buffer *b) {
    CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, gpu.device}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUdeviceptr base;
    CU(cuMemAddressReserve, &base, bytes, 0, 0, 0);
    CU(cuMemMap, base, bytes, 0, handle, 0);
    CU(cuMemRelease, handle);
    CHECK_EQ(CU_TRY(cuMemsetD8Async, base, 0, 1, NULL), INVALID_VALUE);
    *b = (buffer){.at = (char *)base + GUARD_BYTES, .bytes = 5000, .kind = VMM};
    return CU_TRY(cuMemSetAccess, base, bytes, &access, 1);
}

static void shared_descriptors(void) {
    enum { DESCRIPTOR = 1, BYTES = 2 << 20 };
    CUmemAllocationProp prop = {
        CU_MEM_ALLOCATION_TYPE_PINNED, DESCRIPTOR, {CU_MEM_LOCATION_TYPE_DEVICE, gpu.device}, NULL, {0}};
    CUmemHandle handle;
    buffer own, other;
    int where[2] = {getpid()};
    CU(cuMemCreate, &handle, BYTES, &prop, 0);
    CU(cuMemExportToShareableHandle, &where[1], handle, DESCRIPTOR, 0);
    CHECK_EQ(map_here(handle, BYTES, &own), 0);
    buffer_clear(own);
    buffer_fill(own, rank);
    swap_with_peer(where, sizeof where);
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", where[0], where[1]);
    CU(cuMemImportFromShareableHandle, &handle, fileno(fopen(path, "r+")), DESCRIPTOR);
    CHECK_EQ(map_here(handle, BYTES, &other) == 0, peer_access());
    if (peer_access())
        CHECK_PATTERN(other, !rank, 5000);
}

/* CUDA_SIM_FAIL is cuEventCreate@=2,cuEventQuery@3:600. */
static void injected_failures(void) {
    CUevent event;
    for (int use = 1; use <= 4; use++) {
        CHECK_EQ(CU_TRY(cuEventCreate, &event, 0), use == 2 ? UNKNOWN : 0);
        CHECK_EQ(CU_TRY(cuEventQuery, event), use >= 3 ? NOT_READY : 0);
    }
}

static void lands_without_a_call(void) {
    volatile uint32_t *words = pinned_words();
    CU(cuStreamWriteValue32_v2, NULL, ADDRESS(words), 1, 0);
    CU(cuStreamWaitValue32_v2, NULL, ADDRESS(words + 1), 5, 0);
    CU(cuStreamWriteValue32_v2, NULL, ADDRESS(words + 2), 1, 0);
    while (!words[0])
        usleep(100);
    usleep(10 * 1000);
    CHECK(!words[2]);
    words[1] = 5;
    while (!words[2])
        usleep(100);
}

static void forked_child_has_no_driver(void) {
    int status;
    if (!fork())
        _exit(CU_TRY(cuCtxSynchronize));
    CHECK(wait(&status) > 0);
    CHECK_EQ(WEXITSTATUS(status), 3);
}

static void stale_stream(void) {
    CUstream stream = gpu.stream;
    gpu_reset();
    CU_TRY(cuStreamQuery, stream);
}

int main(int argc, char **argv) {
    test_start(MPI_THREAD_SINGLE);
    gpu_start();
    if (argc == 1) {
        RUN(allocations);
        RUN(stream_order);
        RUN(early_returns);
        RUN(registration);
        RUN(capture);
        RUN(reset);
    } else if (!strcmp(argv[1], "prompt")) {
        RUN(injected_failures);
        RUN(lands_without_a_call);
        RUN(forked_child_has_no_driver);
    } else {
        RUN(stale_stream);
    }
    RUN(legacy_ipc);
    RUN(shared_descriptors);
    return test_finish();
}
