/* A short, checked mix of messages around a ring that reaches every route and copy engine. */
#ifndef TEST_TRAFFIC_H
#define TEST_TRAFFIC_H

#include "test.h"

enum { TRAFFIC_BYTES = 2 << 20, TRAFFIC_WINDOW = 8, TRAFFIC_ROWS = 2048 };

/* Made beforehand, so that the traffic itself allocates no device memory. */
typedef struct {
    buffer out, in;
    uint64_t seed;
} traffic;

HELPER int next_rank(void) { return (rank + 1) % ranks; }
HELPER int previous_rank(void) { return (rank + ranks - 1) % ranks; }

HELPER traffic traffic_new(enum kind from, enum kind to, uint64_t seed) {
    return (traffic){buffer_new(from, TRAFFIC_BYTES), buffer_new(to, TRAFFIC_BYTES), seed << 32};
}

HELPER void traffic_free(traffic t) {
    buffer_free(t.out);
    buffer_free(t.in);
}

/* The first `bytes` of both buffers, filled and blank. Rank r sends the pattern `seed + r`. */
HELPER traffic traffic_begin(traffic *t, const char *what, size_t bytes) {
    doing("%s of %zu bytes, %s to %s", what, bytes, kind_name(t->out.kind), kind_name(t->in.kind));
    t->seed += ranks;
    traffic part = *t;
    part.out.bytes = part.in.bytes = bytes;
    buffer_clear(part.out);
    buffer_clear(part.in);
    buffer_fill(part.out, part.seed + rank);
    return part;
}

HELPER void traffic_swap(traffic *t, int bytes) {
    traffic p = traffic_begin(t, "swap", bytes);
    MPI_Request request;
    MPI_Status status;
    MPI_Irecv(p.in.at, bytes, MPI_BYTE, previous_rank(), 1, WORLD, &request);
    MPI_Send(p.out.at, bytes, MPI_BYTE, next_rank(), 1, WORLD);
    MPI_Wait(&request, &status);
    CHECK_STATUS(status, previous_rank(), 1, bytes);
    CHECK_PATTERN(p.in, p.seed + previous_rank(), bytes);
}

/* One message at a time, in blocking calls. */
HELPER void traffic_relay(traffic *t, int bytes) {
    traffic p = traffic_begin(t, "relay", bytes);
    if (rank == 0)
        MPI_Send(p.out.at, bytes, MPI_BYTE, next_rank(), 2, WORLD);
    MPI_Recv(p.in.at, bytes, MPI_BYTE, previous_rank(), 2, WORLD, MPI_STATUS_IGNORE);
    CHECK_PATTERN(p.in, p.seed + previous_rank(), bytes);
    if (rank != 0)
        MPI_Send(p.out.at, bytes, MPI_BYTE, next_rank(), 2, WORLD);
}

HELPER void traffic_window(traffic *t, int each) {
    traffic p = traffic_begin(t, "window", TRAFFIC_WINDOW * each);
    MPI_Request requests[2 * TRAFFIC_WINDOW];
    for (int i = 0; i < TRAFFIC_WINDOW; i++)
        MPI_Isend(p.out.at + i * each, each, MPI_BYTE, next_rank(), 3, WORLD, &requests[i]);
    for (int i = 0; i < TRAFFIC_WINDOW; i++)
        MPI_Irecv(p.in.at + i * each, each, MPI_BYTE, previous_rank(), 3, WORLD, &requests[TRAFFIC_WINDOW + i]);
    MPI_Waitall(2 * TRAFFIC_WINDOW, requests, MPI_STATUSES_IGNORE);
    CHECK_PATTERN(p.in, p.seed + previous_rank(), p.in.bytes);
}

/* The first half of each row. */
HELPER void traffic_strided(traffic *t, int block) {
    traffic p = traffic_begin(t, "strided swap", 2 * block * TRAFFIC_ROWS);
    MPI_Datatype type;
    MPI_Type_vector(TRAFFIC_ROWS, block, 2 * block, MPI_BYTE, &type);
    MPI_Type_commit(&type);
    MPI_Sendrecv(p.out.at, 1, type, next_rank(), 4, p.in.at, 1, type, previous_rank(), 4, WORLD, MPI_STATUS_IGNORE);
    MPI_Type_free(&type);
    char *want = host_new(p.in.bytes);
    pattern(want, p.in.bytes, p.seed + previous_rank());
    for (int row = 0; row < TRAFFIC_ROWS; row++)
        memset(want + (2 * row + 1) * block, BLANK, block);
    CHECK_BUFFER(p.in, want, p.in.bytes);
    free(want);
}

HELPER void traffic_sum(traffic *t, int count, int blocking) {
    traffic p = traffic_begin(t, blocking ? "Allreduce" : "Iallreduce", count * sizeof(uint64_t));
    MPI_Request request = MPI_REQUEST_NULL;
    if (blocking)
        MPI_Allreduce(p.out.at, p.in.at, count, MPI_UINT64_T, MPI_SUM, WORLD);
    else
        MPI_Iallreduce(p.out.at, p.in.at, count, MPI_UINT64_T, MPI_SUM, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    uint64_t *want = calloc(count, sizeof *want), *term = host_new(p.in.bytes);
    for (int other = 0; other < ranks; other++) {
        pattern(term, p.in.bytes, p.seed + other);
        for (int i = 0; i < count; i++)
            want[i] += term[i];
    }
    CHECK_BUFFER(p.in, want, p.in.bytes);
    free(want);
    free(term);
}

HELPER void traffic_broadcast(traffic *t, int bytes) {
    traffic p = traffic_begin(t, "Bcast", bytes);
    MPI_Bcast(p.out.at, bytes, MPI_BYTE, ranks - 1, WORLD);
    CHECK_PATTERN(p.out, p.seed + ranks - 1, bytes);
}

HELPER void traffic_messages(traffic *t) {
    static const int sizes[] = {8, 3000, 70000, TRAFFIC_BYTES};
    for (int i = 0; i < LENGTH(sizes); i++) {
        traffic_relay(t, sizes[i]);
        traffic_swap(t, sizes[i]);
    }
    traffic_window(t, 100);
    traffic_window(t, 128 << 10);
    traffic_strided(t, 8);
    traffic_strided(t, 256);
}

HELPER void traffic_all(traffic *t) {
    traffic_messages(t);
    traffic_sum(t, 1, 1);
    traffic_sum(t, 40000, 1);
    traffic_sum(t, 5000, 0);
    traffic_broadcast(t, 300000);
}

#endif
