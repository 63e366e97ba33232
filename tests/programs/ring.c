/* The smallest job: each rank passes a few buffers to the next one.  ring [KIND [BYTES]] */
#include "test.h"

int main(int argc, char **argv) {
    test_start(MPI_THREAD_SINGLE);
    enum kind kind = argc > 1 ? HOST : DEVICE;
    while (argc > 1 && strcmp(argv[1], kind_name(kind)))
        CHECK(++kind < KINDS);
    int bytes = argc > 2 ? atoi(argv[2]) : 100000;
    int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
    buffer out = buffer_new(kind, bytes), in = buffer_new(kind, bytes);
    for (int round = 0; round < 8; round++) {
        MPI_Request request;
        MPI_Status status;
        doing("round %d", round);
        buffer_fill(out, round * ranks + rank);
        MPI_Irecv(in.at, bytes, MPI_BYTE, previous, round, WORLD, &request);
        MPI_Send(out.at, bytes, MPI_BYTE, next, round, WORLD);
        MPI_Wait(&request, &status);
        CHECK_STATUS(status, previous, round, bytes);
        CHECK_PATTERN(in, round * ranks + previous, bytes);
    }
    buffer_free(out);
    buffer_free(in);
    return test_finish();
}
