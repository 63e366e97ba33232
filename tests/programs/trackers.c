/* The kinds of fault that fill the bug trackers of CUDA-aware MPIs. */
#include "traffic.h"
#include <semaphore.h>
#include <sys/mman.h>
#include <sys/wait.h>

CUresult cuStreamBeginCapture_v2(CUstream stream, int mode);
CUresult cuStreamEndCapture(CUstream stream, void **graph);
CUresult cuGraphDestroy(void *graph);

static void swap_bytes(const void *out, void *in, int bytes) {
    MPI_Sendrecv(out, bytes, MPI_BYTE, next_rank(), 0, in, bytes, MPI_BYTE, previous_rank(), 0, WORLD,
                 MPI_STATUS_IGNORE);
}

static void messages_between(enum kind from, enum kind to) {
    traffic t = traffic_new(from, to, from * KINDS + to);
    traffic_messages(&t);
    traffic_free(t);
}

static CUcontext current_context(void) {
    CUcontext context;
    CU(cuCtxGetCurrent, &context);
    return context;
}

/* Comes first: no driver, then a driver that is not initialised, then a device. A CUDA-aware MPI has
 * started the driver by now. */
static void cuda_started_late(void) {
    if (getenv("TEST_CUDA_AWARE") || getenv("TEST_CUDA_FIRST"))
        return;
    int count;
    traffic t = traffic_new(HOST, HOST, 0);
    traffic_swap(&t, 1000);
    CHECK(!dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD));
    driver_symbol("cuInit");
    traffic_swap(&t, 1000);
    CHECK(CU_TRY(cuDeviceGetCount, &count) != 0);
    traffic_free(t);
    messages_between(DEVICE, DEVICE);
}

static size_t free_memory(void) {
    size_t free_bytes, total;
    gpu_start();
    MPI_Barrier(WORLD);
    CU(cuMemGetInfo_v2, &free_bytes, &total);
    MPI_Barrier(WORLD);
    return free_bytes;
}

/* New bytes at an old address arrive, and freed buffers go back to the driver. */
static void freed_and_allocated_again(void) {
    enum { ROUNDS = 12, BYTES = 4 << 20 };
    size_t before = 0;
    for (int round = 0; round < ROUNDS; round++) {
        buffer out = buffer_filled(DEVICE, BYTES, round * ranks + rank), in = buffer_new(DEVICE, BYTES);
        swap_bytes(out.at, in.at, BYTES);
        CHECK_PATTERN(in, round * ranks + previous_rank(), BYTES);
        buffer_free(out);
        buffer_free(in);
        if (round == ROUNDS / 2 - 1)
            before = free_memory();
    }
    CHECK(free_memory() + ROUNDS / 2 * BYTES > before);
}

static void *traffic_without_context(void *unused) {
    messages_between(DEVICE, POOL);
    CHECK(!current_context());
    return unused;
}

static void thread_without_context(void) {
    pthread_t thread;
    gpu_start();
    CHECK(!pthread_create(&thread, NULL, traffic_without_context, NULL) && !pthread_join(thread, NULL));
}

/* Memory of one context is used while another is current, both ways round, and one of them is then destroyed. */
static void contexts_of_its_own(void) {
    traffic in_primary = traffic_new(DEVICE, DEVICE, 1);
    CUcontext primary = gpu.context, own;
    CUstream primary_stream = gpu.stream;
    CU(cuCtxCreate_v2, &own, 0, gpu.device);
    traffic_messages(&in_primary);
    CHECK(current_context() == own);

    gpu.context = own;
    CU(cuStreamCreate, &gpu.stream, CU_STREAM_NON_BLOCKING);
    traffic in_own = traffic_new(DEVICE, DEVICE, 2);
    CU(cuCtxPopCurrent_v2, &own);
    traffic_messages(&in_own);
    CHECK(current_context() == primary);

    CU(cuCtxDestroy_v2, own);
    gpu.context = primary;
    gpu.stream = primary_stream;
    traffic_messages(&in_primary);
    traffic_free(in_primary);
}

/* VMM buffers lie across two mappings. */
static void every_allocator(void) {
    messages_between(VMM, MANAGED);
    messages_between(MANAGED, POOL);
    messages_between(POOL, VMM);
}

static void nonblocking_and_local_reductions(void) {
    enum { COUNT = 3000 };
    traffic t = traffic_new(DEVICE, DEVICE, 3);
    traffic_sum(&t, COUNT, 0);
    static uint64_t a[COUNT], b[COUNT];
    pattern(a, sizeof a, 1);
    pattern(b, sizeof b, 2);
    buffer in = buffer_filled(DEVICE, sizeof a, 1), inout = buffer_filled(DEVICE, sizeof b, 2);
    MPI_Reduce_local(in.at, inout.at, COUNT, MPI_UINT64_T, MPI_BXOR);
    for (int i = 0; i < COUNT; i++)
        b[i] ^= a[i];
    CHECK_BUFFER(inout, b, sizeof b);
    buffer_free(in);
    buffer_free(inout);
    traffic_free(t);
}

/* Thresholds sit at powers of two and at one and a half times them. */
static void around_thresholds(void) {
    traffic t = traffic_new(DEVICE, DEVICE, 4);
    for (int power = 2; power < TRAFFIC_BYTES; power *= 2) {
        for (int step = -1; step <= 1; step++) {
            traffic_relay(&t, power + step);
            traffic_swap(&t, power * 3 / 2 + step);
        }
    }
    traffic_free(t);
}

static void dawdle(void *unused) {
    (void)unused;
    usleep(20 * 1000);
}

/* Sends what a memset on the legacy stream has yet to write. */
static void send_unsynchronised(char *out, size_t bytes) {
    buffer in = buffer_new(DEVICE, bytes);
    char *want = memset(host_new(bytes), 1 + previous_rank(), bytes);
    CU(cuLaunchHostFunc, NULL, dawdle, NULL);
    CU(cuMemsetD8Async, (CUdeviceptr)out, 1 + rank, bytes, NULL);
    swap_bytes(out, in.at, bytes);
    CHECK_BUFFER(in, want, bytes);
    buffer_free(in);
    free(want);
}

static void exchange_in_place(char *at, size_t bytes, int seed) {
    char *want = host_new(bytes / 2);
    pattern(at, bytes / 2, seed + rank);
    pattern(want, bytes / 2, seed + previous_rank());
    swap_bytes(at, at + bytes / 2, bytes / 2);
    CHECK_BYTES(at + bytes / 2, want, bytes / 2);
    free(want);
}

/* One address is host memory, then managed memory, then host memory again. */
static void memory_changes_kind(void) {
    const size_t bytes = MiB;
    const int access = PROT_READ | PROT_WRITE, flags = MAP_PRIVATE | MAP_ANONYMOUS;
    gpu_start();
    for (int round = 0; round < 3; round++) {
        CUdeviceptr managed;
        CU(cuMemAllocManaged, &managed, bytes, CU_MEM_ATTACH_GLOBAL);
        send_unsynchronised((char *)managed, bytes);
        CU(cuMemFree_v2, managed);
        /* Only a hint: a card may keep the addresses to itself. */
        char *host = mmap((void *)managed, bytes, access, flags, -1, 0);
        CHECK(host != MAP_FAILED);
        exchange_in_place(host, bytes, round);
        munmap(host, bytes);
    }
}

static void await(void *semaphore) { CHECK(!sem_wait(semaphore)); }

/* A stream stays busy until the messages are through, so the library must never wait for the whole device. */
static void traffic_beside_busy_stream(unsigned stream_flags) {
    traffic t = traffic_new(DEVICE, DEVICE, 5);
    CUstream stream;
    sem_t through;
    sem_init(&through, 0, 0);
    CU(cuStreamCreate, &stream, stream_flags);
    CU(cuLaunchHostFunc, stream, await, &through);
    traffic_all(&t);
    sem_post(&through);
    CU(cuStreamSynchronize, stream);
    CU(cuStreamDestroy_v2, stream);
    traffic_free(t);
}

static void busy_stream(void) {
    gpu_reset();
    traffic_beside_busy_stream(CU_STREAM_NON_BLOCKING);
}

/* A blocking stream holds up the legacy one, so this needs the setting that stops the library waiting for it. */
static void busy_blocking_stream(void) {
    if (getenv("MPISTAGE_STREAM_ORDER"))
        traffic_beside_busy_stream(0);
}

typedef struct {
    unsigned stream_flags;
    pthread_barrier_t step;
} capture;

static void *capture_graph(void *argument) {
    enum { CU_STREAM_CAPTURE_MODE_GLOBAL = 0 };
    capture *c = argument;
    buffer scratch = buffer_new(DEVICE, 64);
    CUstream stream;
    void *graph;
    doing("capturing a stream with flags %u", c->stream_flags);
    CU(cuCtxSetCurrent, gpu.context);
    CU(cuStreamCreate, &stream, c->stream_flags);
    CU(cuStreamBeginCapture_v2, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    CU(cuMemsetD8Async, (CUdeviceptr)scratch.at, 0, scratch.bytes, stream);
    pthread_barrier_wait(&c->step);
    pthread_barrier_wait(&c->step);
    CU(cuStreamEndCapture, stream, &graph);
    CU(cuGraphDestroy, graph);
    CU(cuStreamDestroy_v2, stream);
    buffer_free(scratch);
    return NULL;
}

/* The library sets itself up and moves messages while another thread captures a graph. */
static void graph_capture(void) {
    for (unsigned flags = 0; flags <= CU_STREAM_NON_BLOCKING; flags++) {
        gpu_reset();
        buffer out = buffer_filled(DEVICE, 3 * MiB, rank), in = buffer_new(DEVICE, 3 * MiB);
        capture c = {.stream_flags = flags};
        pthread_t thread;
        pthread_barrier_init(&c.step, NULL, 2);
        CHECK(!pthread_create(&thread, NULL, capture_graph, &c));
        pthread_barrier_wait(&c.step);
        for (size_t bytes = 3; bytes <= out.bytes; bytes *= 4)
            swap_bytes(out.at, in.at, bytes);
        pthread_barrier_wait(&c.step);
        CHECK(!pthread_join(thread, NULL));
        CHECK_PATTERN(in, previous_rank(), in.bytes);
        buffer_free(out);
        buffer_free(in);
    }
}

/* A child that exits, and one that runs a program, while a message is on its way. */
static void forks(void) {
    traffic t = traffic_new(DEVICE, DEVICE, 6);
    traffic_swap(&t, TRAFFIC_BYTES);
    traffic p = traffic_begin(&t, "fork", TRAFFIC_BYTES);
    MPI_Request requests[2];
    int status;
    MPI_Irecv(p.in.at, p.in.bytes, MPI_BYTE, previous_rank(), 0, WORLD, &requests[0]);
    MPI_Isend(p.out.at, p.out.bytes, MPI_BYTE, next_rank(), 0, WORLD, &requests[1]);
    pid_t child = fork();
    if (!child)
        exit(0);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    /* A program that inherited an arena would keep its memory after the job. */
    CHECK_EQ(system("! ls -l /proc/self/fd/ | grep -E 'memfd:(mpistage|simulated)'"), 0);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    CHECK_PATTERN(p.in, p.seed + previous_rank(), p.in.bytes);
    traffic_messages(&t);
    traffic_free(t);
}

static void no_context_on_other_gpus(void) {
    int count, active;
    unsigned flags;
    messages_between(POOL, DEVICE);
    CU(cuDeviceGetCount, &count);
    for (int device = 0; device < count; device++) {
        CU(cuDevicePrimaryCtxGetState, device, &flags, &active);
        CHECK_EQ(active, device == gpu.device);
    }
}

static pid_t this_rank;

/* Registered before CUDA starts, so it runs after the driver's own teardown. */
static void finalize_at_exit(void) {
    if (getpid() == this_rank && !strcmp(test_doing, "exit"))
        test_finish();
}

int main(void) {
    this_rank = getpid();
    test_start(MPI_THREAD_SERIALIZED);
    atexit(finalize_at_exit);
    RUN(cuda_started_late);
    RUN(freed_and_allocated_again);
    RUN(thread_without_context);
    RUN(contexts_of_its_own);
    RUN(every_allocator);
    RUN(nonblocking_and_local_reductions);
    RUN(around_thresholds);
    RUN(memory_changes_kind);
    RUN(busy_stream);
    RUN(busy_blocking_stream);
    RUN(graph_capture);
    RUN(forks);
    RUN(no_context_on_other_gpus);
    doing("exit");
    return 0;
}
