/* Receives that were posted before any rank had CUDA meet device messages. Two ranks; the argument
 * says how the last early receive ends. */
#include "p2p.h"

enum { EARLY = 3, BYTES = 1000, GO = 99 };

static void go(int from) {
    char byte = 0;
    if (rank == from)
        MPI_Send(&byte, 1, MPI_BYTE, PEER, GO, WORLD);
    else
        MPI_Recv(&byte, 1, MPI_BYTE, PEER, GO, WORLD, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv) {
    buffer early[EARLY];
    MPI_Request requests[EARLY];
    test_start(MPI_THREAD_SINGLE);
    CHECK(argc == 2);
    int frees = !strcmp(argv[1], "free");
    for (int i = 0; rank == 0 && i < EARLY; i++) {
        early[i] = buffer_new(HOST, BYTES);
        MPI_Irecv(early[i].at, BYTES, MPI_BYTE, PEER, i, WORLD, &requests[i]);
    }
    if (rank == 0 && frees)
        MPI_Request_free(&requests[EARLY - 1]);
    go(0);

    for (int i = 0; i < EARLY; i++) {
        doing("early receive %d", i);
        /* Rank 0 now has CUDA, and some early receives are still pending. */
        (rank == 0 ? receive_pattern : send_pattern)(DEVICE, BYTES, 50 + i, PEER, 50, WORLD);
        go(0);
        if (rank == 1)
            send_pattern(DEVICE, BYTES, i, PEER, i, WORLD);
        else if (i == 0)
            MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
        else
            MPI_Waitall(1, &requests[i], MPI_STATUSES_IGNORE);
        go(1);
        if (rank == 0)
            CHECK_PATTERN(early[i], i, BYTES);
    }
    go(0);
    (rank == 0 ? receive_pattern : send_pattern)(DEVICE, BYTES, 60, PEER, 0, WORLD);
    return test_finish();
}
