/* mpistage.h in a job:  capi active|off|absent */
#include "mpistage.h"
#include "test.h"

#define BYTES 5000


static void linger(void *unused) {
    (void)unused;
    usleep(200000);
}

static uint64_t total(const uint64_t *counts, int length) {
    return length ? counts[0] + total(counts + 1, length - 1) : 0;
}

/* The data is written late, on a stream that the legacy default stream does not wait for. */
static void sends_follow_the_given_stream(void) {
    buffer data = buffer_new(DEVICE, BYTES);
    if (rank == 0) {
        CUstream stream;
        CU(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
        CHECK_EQ(mpistage_order_after(stream), 1);
        CU(cuLaunchHostFunc, stream, linger, NULL);
        CU(cuMemsetD8Async, (CUdeviceptr)data.at, 0x5a, BYTES, stream);
        MPI_Send(data.at, BYTES, MPI_BYTE, 1, 0, WORLD);
        CHECK_EQ(mpistage_order_after(NULL), 1);
        CU(cuStreamDestroy_v2, stream);
    } else {
        char want[BYTES];
        memset(want, 0x5a, BYTES);
        MPI_Recv(data.at, BYTES, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK_BUFFER(data, want, BYTES);
    }
    buffer_free(data);
}

int main(int argc, char **argv) {
    CHECK_EQ(argc, 2);
    int active = !strcmp(argv[1], "active"), loaded = strcmp(argv[1], "absent") != 0;
    CHECK_EQ(mpistage_active(), active);
    CHECK(!dlerror());
    CHECK_EQ(mpistage_version() != NULL, loaded);
    CHECK_EQ(mpistage_order_after(NULL), active);
    CHECK_EQ(mpistage_get_counters(NULL), 0);
    printf("version %s\n", loaded ? mpistage_version() : "none");

    test_start(MPI_THREAD_SINGLE);
    if (active)
        sends_follow_the_given_stream();
    struct mpistage_counters counters;
    memset(&counters, 0xff, sizeof counters);
    CHECK_EQ(mpistage_get_counters(&counters), loaded);
    CHECK_EQ(counters.messages[MPISTAGE_STAGED], active);
    CHECK_EQ(total(counters.messages, MPISTAGE_ROUTES), active);
    CHECK_EQ(counters.bytes[MPISTAGE_STAGED], active * BYTES);
    CHECK_EQ(total(counters.peak_bytes, MPISTAGE_POOLS) >= BYTES, active);
    CHECK_EQ(counters.fallbacks, 0);
    return test_finish();
}
