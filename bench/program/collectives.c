/* Collectives on MPI_COMM_WORLD, rooted at rank 0. Reductions sum doubles. `bytes` is one rank's
 * share. By hand, a rank copies out only what the call reads and back only what it writes. */
#include "bench.h"

enum { ROOT = 0 };

static bool is_root(void) { return job.rank == ROOT; }
static size_t my_share(const Row *row) { return (size_t)job.rank * row->bytes; }

static void expect_sum(Row *row, size_t offset) {
    row_expect(row, (Piece){0, row->bytes, offset, SUM_OF_ALL_RANKS});
}

static void expect_from_each(Row *row, size_t offset) {
    for (int rank = 0; rank < job.ranks; rank++)
        row_expect(row, (Piece){(size_t)rank * row->bytes, row->bytes, offset, rank});
}

static void send_doubles(Row *row, int shares) {
    if (row->bytes % sizeof(double)) fail("needs whole doubles", row->text);
    row->send_bytes = (size_t)shares * row->bytes;
}

static void plan_allreduce(Row *row) {
    send_doubles(row, 1);
    expect_sum(row, 0);
}

static void plan_reduce(Row *row) {
    send_doubles(row, 1);
    if (is_root()) expect_sum(row, 0);
}

static void plan_reduce_scatter(Row *row) {
    send_doubles(row, job.ranks);
    expect_sum(row, my_share(row));
}

static void plan_bcast(Row *row) {
    if (is_root()) row->send_bytes = row->bytes;
    else row_expect(row, (Piece){0, row->bytes, 0, ROOT});
}

static void plan_allgather(Row *row) {
    row->send_bytes = row->bytes;
    expect_from_each(row, 0);
}

static void plan_gather(Row *row) {
    row->send_bytes = row->bytes;
    if (is_root()) expect_from_each(row, 0);
}

static void plan_scatter(Row *row) {
    if (is_root()) row->send_bytes = (size_t)job.ranks * row->bytes;
    row_expect(row, (Piece){0, row->bytes, my_share(row), ROOT});
}

static void plan_alltoall(Row *row) {
    row->send_bytes = (size_t)job.ranks * row->bytes;
    expect_from_each(row, my_share(row));
}

static void allreduce(void *send, void *recv, int bytes) {
    MPI_Allreduce(send, recv, bytes / (int)sizeof(double), MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
}

static void iallreduce(void *send, void *recv, int bytes) {
    MPI_Request request;
    MPI_Iallreduce(send, recv, bytes / (int)sizeof(double), MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void reduce(void *send, void *recv, int bytes) {
    MPI_Reduce(send, recv, bytes / (int)sizeof(double), MPI_DOUBLE, MPI_SUM, ROOT, MPI_COMM_WORLD);
}

static void reduce_scatter(void *send, void *recv, int bytes) {
    MPI_Reduce_scatter_block(send, recv, bytes / (int)sizeof(double), MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
}

static void bcast(void *send, void *recv, int bytes) {
    MPI_Bcast(is_root() ? send : recv, bytes, MPI_BYTE, ROOT, MPI_COMM_WORLD);
}

static void allgather(void *send, void *recv, int bytes) {
    MPI_Allgather(send, bytes, MPI_BYTE, recv, bytes, MPI_BYTE, MPI_COMM_WORLD);
}

static void gather(void *send, void *recv, int bytes) {
    MPI_Gather(send, bytes, MPI_BYTE, recv, bytes, MPI_BYTE, ROOT, MPI_COMM_WORLD);
}

static void scatter(void *send, void *recv, int bytes) {
    MPI_Scatter(send, bytes, MPI_BYTE, recv, bytes, MPI_BYTE, ROOT, MPI_COMM_WORLD);
}

static void alltoall(void *send, void *recv, int bytes) {
    MPI_Alltoall(send, bytes, MPI_BYTE, recv, bytes, MPI_BYTE, MPI_COMM_WORLD);
}

static void repeat(void (*call)(void *, void *, int), Row *row, long first, long iterations) {
    for (long i = first; i < first + iterations; i++) {
        if (row->send_bytes) {
            copy_out(row, i, 0, row->send_bytes);
            copies_wait(row);
        }
        call(outgoing(row, i), incoming(row), (int)row->bytes);
        if (row->recv_bytes) {
            copy_in(row, 0, row->recv_bytes);
            copies_wait(row);
        }
    }
}

#define COLLECTIVES(X)                                                                             \
    X(allreduce, plan_allreduce)                                                                   \
    X(iallreduce, plan_allreduce)                                                                  \
    X(reduce, plan_reduce)                                                                         \
    X(reduce_scatter, plan_reduce_scatter)                                                         \
    X(bcast, plan_bcast)                                                                           \
    X(allgather, plan_allgather)                                                                   \
    X(gather, plan_gather)                                                                         \
    X(scatter, plan_scatter)                                                                       \
    X(alltoall, plan_alltoall)

#define RUN(call, plan)                                                                            \
    static void run_##call(Row *row, long first, long iterations) { repeat(call, row, first, iterations); }
COLLECTIVES(RUN)

#define CASE(call, plan) {#call, plan, run_##call, NULL, NULL},
const Case collective_cases[] = {COLLECTIVES(CASE){0}};
