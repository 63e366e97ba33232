/* Memory is taken on demand and given back. Two ranks. */
#include "mpistage.h"
#include "p2p.h"

/* The larger of the pinned and the device memory that the library holds, now or at its peak. */
static size_t held(int at_peak) {
    struct mpistage_counters counters;
    CHECK(mpistage_get_counters(&counters));
    const uint64_t *bytes = at_peak ? counters.peak_bytes : counters.held_bytes;
    size_t pinned = bytes[MPISTAGE_PINNED] + bytes[MPISTAGE_HOST_ARENA], device = bytes[MPISTAGE_DEVICE_ARENA];
    return pinned > device ? pinned : device;
}

#define CHECK_HELD(at_peak, limit)                                                                 \
    (held(at_peak) <= (limit) ? (void)0 : FAIL("%zu KiB are held, over %s", held(at_peak) / KiB, #limit))

static void small_messages(void) {
    enum { WINDOW = 32, BYTES = 4096 };
    buffer out = buffer_filled(DEVICE, BYTES, rank), in = buffer_new(DEVICE, WINDOW * BYTES);
    MPI_Request requests[2 * WINDOW];
    for (int round = 0; round < 100; round++) {
        for (int i = 0; i < WINDOW; i++) {
            MPI_Irecv(in.at + i * BYTES, BYTES, MPI_BYTE, PEER, 0, WORLD, &requests[i]);
            MPI_Isend(out.at, BYTES >> i % 10, MPI_BYTE, PEER, 0, WORLD, &requests[WINDOW + i]);
        }
        MPI_Waitall(2 * WINDOW, requests, MPI_STATUSES_IGNORE);
    }
    CHECK(held(1) > 0);
    CHECK_HELD(1, 16 * MiB);
    buffer_free(out);
    buffer_free(in);
}

static void small_message_into_a_huge_receive(void) {
    CUdeviceptr huge;
    MPI_Request request;
    char got[8], want[8];
    CU(cuMemAlloc_v2, &huge, 1024 * MiB);
    MPI_Irecv((void *)huge, 1024 * MiB, MPI_BYTE, PEER, 0, WORLD, &request);
    send_pattern(DEVICE, 8, 1, PEER, 0, WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CU(cuMemcpyDtoH_v2, got, huge, 8);
    pattern(want, 8, 1);
    CHECK_BYTES(got, want, 8);
    CHECK_HELD(1, 16 * MiB);
    CU(cuMemFree_v2, huge);
}

static void idle_after_a_burst(void) {
    enum { WINDOW = 5, BYTES = 80 << 20 };
    CUdeviceptr data;
    MPI_Request requests[WINDOW];
    CU(cuMemAlloc_v2, &data, (size_t)BYTES * (rank ? WINDOW : 1));
    for (int i = 0; rank == 0 && i < WINDOW; i++)
        MPI_Isend((void *)data, BYTES, MPI_BYTE, 1, 0, WORLD, &requests[i]);
    MPI_Barrier(WORLD);
    for (int i = 0; rank == 1 && i < WINDOW; i++)
        MPI_Irecv((char *)data + (size_t)i * BYTES, BYTES, MPI_BYTE, 0, 0, WORLD, &requests[i]);
    MPI_Waitall(WINDOW, requests, MPI_STATUSES_IGNORE);
    CU(cuMemFree_v2, data);
    MPI_Barrier(WORLD);
    /* Idle means that no MPI call comes. */
    for (int tenths = 0; tenths < 300 && held(0) > 256 * MiB; tenths++)
        usleep(100000);
    CHECK_HELD(0, 256 * MiB);
}

int main(void) {
    test_start(MPI_THREAD_SINGLE);
    RUN(small_messages);
    RUN(small_message_into_a_huge_receive);
    RUN(idle_after_a_burst);
    return test_finish();
}
