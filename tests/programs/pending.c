/* Ever more requests pending at once:  pending MOST. Two ranks.
 * The CPU time is printed for a reader, and not checked. */
#include "p2p.h"
#include <time.h>

static double cpu_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static double send_window(int count, int seed) {
    enum { BYTES = 8 };
    buffer b = rank ? buffer_new(DEVICE, count * BYTES) : buffer_filled(DEVICE, count * BYTES, seed);
    MPI_Request *requests = host_new(count * sizeof *requests);
    doing("%d pending requests", count);
    MPI_Barrier(WORLD);
    double began = cpu_seconds();
    for (int i = 0; rank == 1 && i < count; i++)
        MPI_Irecv(b.at + i * BYTES, BYTES, MPI_BYTE, 0, 0, WORLD, &requests[i]);
    MPI_Barrier(WORLD);
    for (int i = 0; rank == 0 && i < count; i++)
        MPI_Isend(b.at + i * BYTES, BYTES, MPI_BYTE, 1, 0, WORLD, &requests[i]);
    MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
    double each = (cpu_seconds() - began) / count;
    CHECK_PATTERN(b, seed, count * BYTES);
    free(requests);
    buffer_free(b);
    return each;
}

int main(int argc, char **argv) {
    test_start(MPI_THREAD_SINGLE);
    CHECK(argc == 2);
    for (int count = 100; count <= atoi(argv[1]); count *= 10) {
        /* The first round fills the pools. */
        send_window(count, count);
        double each = send_window(count, count + 1);
        printf("rank %d, %6d pending: %.1f us of CPU time each\n", rank, count, each * 1e6);
    }
    return test_finish();
}
