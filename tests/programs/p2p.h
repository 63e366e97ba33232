/* Every way to send, to receive and to complete, behind one number each. */
#ifndef TEST_P2P_H
#define TEST_P2P_H

#include "test.h"

enum mode { STANDARD, SYNCHRONOUS, BUFFERED, READY, MODES };
enum form { BLOCKING, NONBLOCKING, PERSISTENT, FORMS };
enum completion { WAIT, TEST, WAITALL, TESTALL, WAITANY, TESTANY, WAITSOME, TESTSOME, GET_STATUS, COMPLETIONS };
enum { SIGNAL_TAG = 32000 };

/* One eager size and one that needs a rendezvous, on every MPI. */
static const int both_protocols[] __attribute__((unused)) = {292, 300001};

#define PEER (rank ^ 1)

/* Gives MPI_REQUEST_NULL for the blocking form. A persistent request is not started. */
HELPER MPI_Request send_as(enum mode mode, enum form form, void *at, int bytes, int to, int tag, MPI_Comm comm) {
    __typeof__(&MPI_Send) blocking[] = {MPI_Send, MPI_Ssend, MPI_Bsend, MPI_Rsend};
    __typeof__(&MPI_Isend) nonblocking[] = {MPI_Isend, MPI_Issend, MPI_Ibsend, MPI_Irsend};
    __typeof__(&MPI_Isend) persistent[] = {MPI_Send_init, MPI_Ssend_init, MPI_Bsend_init, MPI_Rsend_init};
    MPI_Request request = MPI_REQUEST_NULL;
    if (form == BLOCKING)
        blocking[mode](at, bytes, MPI_BYTE, to, tag, comm);
    else
        (form == PERSISTENT ? persistent : nonblocking)[mode](at, bytes, MPI_BYTE, to, tag, comm, &request);
    return request;
}

/* Completes at least one of the active requests. Gives how many; `done` and `statuses` say which and how.
 * After GET_STATUS the request is complete but still there: the caller checks the data, then waits. */
HELPER int complete_some(enum completion how, int count, MPI_Request *requests, int *done, MPI_Status *statuses) {
    int flag = 0, completed = 0;
    for (int i = 0; i < count; i++)
        done[i] = i;
    while (!flag) {
        switch (how) {
        case WAIT: MPI_Wait(requests, statuses); return 1;
        case WAITALL: MPI_Waitall(count, requests, statuses); return count;
        case WAITANY: MPI_Waitany(count, requests, done, statuses); return 1;
        case WAITSOME: MPI_Waitsome(count, requests, &completed, done, statuses); return completed;
        case TEST: MPI_Test(requests, &flag, statuses); break;
        case TESTALL: MPI_Testall(count, requests, &flag, statuses); break;
        case TESTANY: MPI_Testany(count, requests, done, &flag, statuses); break;
        case TESTSOME: MPI_Testsome(count, requests, &flag, done, statuses); break;
        default: MPI_Request_get_status(requests[0], &flag, statuses);
        }
    }
    return how == TESTALL ? count : how == TESTSOME ? flag : 1;
}

HELPER void signal_to(int peer) {
    char word = 1;
    MPI_Send(&word, 1, MPI_BYTE, peer, SIGNAL_TAG, WORLD);
}

HELPER void await(int peer) {
    char word;
    MPI_Recv(&word, 1, MPI_BYTE, peer, SIGNAL_TAG, WORLD, MPI_STATUS_IGNORE);
}

/* Sends a new buffer with the pattern `seed`. */
HELPER void send_pattern(enum kind kind, int bytes, uint64_t seed, int to, int tag, MPI_Comm comm) {
    buffer out = buffer_filled(kind, bytes, seed);
    MPI_Send(out.at, bytes, MPI_BYTE, to, tag, comm);
    buffer_free(out);
}

HELPER void receive_pattern(enum kind kind, int bytes, uint64_t seed, int from, int tag, MPI_Comm comm) {
    buffer in = buffer_new(kind, bytes + 16);
    MPI_Status status;
    MPI_Recv(in.at, in.bytes, MPI_BYTE, from, tag, comm, &status);
    CHECK_STATUS(status, from, tag, bytes);
    CHECK_PATTERN(in, seed, bytes);
    buffer_free(in);
}

/* Ranks stage until they have found each other: this gives the checks that follow the express route. */
HELPER void warm_up(void) {
    buffer out = buffer_new(DEVICE, 300000), in = buffer_new(DEVICE, out.bytes);
    for (int round = 0; round < 4; round++)
        for (int step = 1; step < ranks; step++)
            MPI_Sendrecv(out.at, out.bytes, MPI_BYTE, (rank + step) % ranks, 0, in.at, in.bytes, MPI_BYTE,
                         (rank + ranks - step) % ranks, 0, WORLD, MPI_STATUS_IGNORE);
    buffer_free(out);
    buffer_free(in);
    MPI_Barrier(WORLD);
}

HELPER void attach(int bytes) { MPI_Buffer_attach(host_new(bytes), bytes); }

HELPER void detach(void) {
    void *space;
    int bytes;
    MPI_Buffer_detach(&space, &bytes);
    free(space);
}

#endif
