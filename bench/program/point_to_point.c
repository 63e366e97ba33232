/* Contiguous point-to-point cases. Ranks pair up (0 with 1, 2 with 3) or form a ring. */
#define _GNU_SOURCE
#include <math.h>
#include <omp.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "bench.h"

enum { TAG = 1, WINDOW = 32, BACKLOG = 64, THREADS = 4, NEIGHBOURS = 26 };

static int partner(void) { return job.rank ^ 1; }
static bool serves(void) { return job.rank % 2 == 0; }

/* Messages of one row never touch, so nobody can move two of them as one. */
static size_t slot(size_t bytes) { return (bytes / 256 + 1) * 256; }

static void need_pairs(const Row *row) {
    if (job.ranks % 2) fail("needs an even number of ranks", row->text);
}

static void free_state(Row *row) { free(row->state); }

/* latency: ping-pong; the figure is one way. */

static const Row *rallying;

static void plan_latency(Row *row) {
    need_pairs(row);
    row->send_bytes = row->bytes;
    row->operations = 2;
    row_expect(row, (Piece){.bytes = row->bytes, .from = partner()});
}

static void plan_host_peer(Row *row) {
    plan_latency(row);
    if (!serves()) row->memory = HOST;
}

static void stage_out(int phase) {
    copy_out(rallying, phase, 0, rallying->bytes);
    copies_wait(rallying);
}

static void stage_in(void) {
    copy_in(rallying, 0, rallying->bytes);
    copies_wait(rallying);
}

void rally_in_c(const Rally *rally) {
    for (long i = rally->first; i < rally->first + rally->iterations; i++) {
        int phase = (int)(i % PHASES);
        for (int turn = 0; turn < 2; turn++) {
            if (turn != rally->serves) {
                if (rally->by_hand) rally->stage_out(phase);
                MPI_Send(rally->send[phase], rally->bytes, MPI_BYTE, rally->peer, TAG, MPI_COMM_WORLD);
            } else {
                MPI_Recv(rally->recv, rally->bytes, MPI_BYTE, rally->source, rally->tag, MPI_COMM_WORLD,
                         MPI_STATUS_IGNORE);
                if (rally->by_hand) rally->stage_in();
            }
        }
    }
}

static void run_latency(Row *row, long first, long iterations) {
    Rally rally = {.recv = incoming(row),
                   .stage_out = stage_out,
                   .stage_in = stage_in,
                   .first = first,
                   .iterations = iterations,
                   .bytes = (int)row->bytes,
                   .peer = partner(),
                   .source = row->wildcard ? MPI_ANY_SOURCE : partner(),
                   .tag = row->wildcard ? MPI_ANY_TAG : TAG,
                   .serves = serves(),
                   .by_hand = row->by_hand};
    for (int phase = 0; phase < PHASES; phase++) rally.send[phase] = outgoing(row, phase);
    rallying = row;
    job.rally(&rally);
}

/* window: `count` messages in flight one way, then an acknowledgement; the figure is per message. */

static void plan_window(Row *row) {
    need_pairs(row);
    if (!row->count) row->count = WINDOW;
    row->operations = row->count;
    size_t step = slot(row->bytes);
    if (serves()) row->send_bytes = (size_t)row->count * step;
    for (size_t m = 0; !serves() && m < (size_t)row->count; m++)
        row_expect(row, (Piece){m * step, row->bytes, m * step, partner()});
}

static bool open_window(Row *row) {
    row->state = allocate((size_t)row->count, sizeof(MPI_Request));
    return true;
}

static void send_window(const Row *row, long i, MPI_Request *requests) {
    size_t step = slot(row->bytes);
    char acknowledgement;
    for (int m = 0; m < row->count; m++) copy_out(row, i, m * step, row->bytes);
    copies_wait(row);
    for (int m = 0; m < row->count; m++) {
        MPI_Isend(outgoing(row, i) + m * step, (int)row->bytes, MPI_BYTE, partner(), TAG, MPI_COMM_WORLD,
                  &requests[m]);
        /* Open MPI's own time per send grows with its backlog. This drains it and keeps the requests. */
        for (int sent = m % BACKLOG != BACKLOG - 1; !sent;)
            MPI_Request_get_status(requests[m], &sent, MPI_STATUS_IGNORE);
    }
    MPI_Waitall(row->count, requests, MPI_STATUSES_IGNORE);
    MPI_Recv(&acknowledgement, 1, MPI_BYTE, partner(), TAG + 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void receive_window(const Row *row, MPI_Request *requests) {
    size_t step = slot(row->bytes);
    char acknowledgement = 0;
    for (int m = 0; m < row->count; m++)
        MPI_Irecv(incoming(row) + m * step, (int)row->bytes, MPI_BYTE,
                  row->wildcard ? MPI_ANY_SOURCE : partner(), TAG, MPI_COMM_WORLD, &requests[m]);
    if (!row->by_hand) MPI_Waitall(row->count, requests, MPI_STATUSES_IGNORE);
    for (int m = 0; row->by_hand && m < row->count; m++) {
        MPI_Wait(&requests[m], MPI_STATUS_IGNORE);
        copy_in(row, m * step, row->bytes);
    }
    copies_wait(row);
    MPI_Send(&acknowledgement, 1, MPI_BYTE, partner(), TAG + 1, MPI_COMM_WORLD);
}

static void run_window(Row *row, long first, long iterations) {
    for (long i = first; i < first + iterations; i++) {
        if (serves()) send_window(row, i, row->state);
        else receive_window(row, row->state);
    }
}

/* halo: Irecv, Send, Wait around the ring; or a persistent pair, started and completed together. */

static void plan_halo(Row *row) {
    row->send_bytes = row->bytes;
    row_expect(row, (Piece){.bytes = row->bytes, .from = previous_rank()});
}

static bool open_halo(Row *row) {
    if (!row->persistent) return true;
    MPI_Request(*pairs)[2] = row->state = allocate(PHASES, sizeof *pairs);
    for (int phase = 0; phase < PHASES; phase++) {
        MPI_Recv_init(incoming(row), (int)row->bytes, MPI_BYTE, previous_rank(), TAG, MPI_COMM_WORLD,
                      &pairs[phase][0]);
        MPI_Send_init(outgoing(row, phase), (int)row->bytes, MPI_BYTE, next_rank(), TAG, MPI_COMM_WORLD,
                      &pairs[phase][1]);
    }
    return true;
}

static void close_halo(Row *row) {
    MPI_Request *requests = row->state;
    for (int i = 0; row->persistent && i < 2 * PHASES; i++) MPI_Request_free(&requests[i]);
    free(requests);
}

static void swap(const Row *row, long i, size_t at, int tag) {
    MPI_Request request;
    MPI_Irecv(incoming(row) + at, (int)row->bytes, MPI_BYTE,
              row->wildcard ? MPI_ANY_SOURCE : previous_rank(), tag, MPI_COMM_WORLD, &request);
    copy_out(row, i, at, row->bytes);
    copies_wait(row);
    MPI_Send(outgoing(row, i) + at, (int)row->bytes, MPI_BYTE, next_rank(), tag, MPI_COMM_WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    copy_in(row, at, row->bytes);
    copies_wait(row);
}

static void swap_persistent(const Row *row, long i) {
    MPI_Request *pair = (MPI_Request *)row->state + 2 * (i % PHASES);
    copy_out(row, i, 0, row->bytes);
    copies_wait(row);
    MPI_Startall(2, pair);
    MPI_Waitall(2, pair, MPI_STATUSES_IGNORE);
    copy_in(row, 0, row->bytes);
    copies_wait(row);
}

static void run_halo(Row *row, long first, long iterations) {
    for (long i = first; i < first + iterations; i++) {
        if (row->persistent) swap_persistent(row, i);
        else swap(row, i, 0, TAG);
    }
}

/* calls: the halo swap of a rank with itself; the figure is per MPI call. */

static void plan_calls(Row *row) {
    if (job.ranks != 1) fail("needs exactly one rank", row->text);
    plan_halo(row);
    row->operations = 3;
}

/* threads: four threads, each with a halo swap of its own. */

static void plan_threads(Row *row) {
    if (!job.threads) fail("needs --threads", row->text);
    size_t step = slot(row->bytes);
    row->send_bytes = THREADS * step;
    for (size_t t = 0; t < THREADS; t++)
        row_expect(row, (Piece){t * step, row->bytes, t * step, previous_rank()});
}

static bool open_threads(Row *row) {
    (void)row;
    cpu_set_t every_cpu; /* launchers bind a rank to one core, which its threads would share */
    memset(&every_cpu, 0xFF, sizeof every_cpu);
    int level;
    MPI_Query_thread(&level);
    return sched_setaffinity(0, sizeof every_cpu, &every_cpu) == 0 && level == MPI_THREAD_MULTIPLE;
}

static void run_threads(Row *row, long first, long iterations) {
#pragma omp parallel num_threads(THREADS)
    {
        int thread = omp_get_thread_num();
        if (row->memory != HOST) driver_bind_thread();
        for (long i = first; i < first + iterations; i++)
            swap(row, i, thread * slot(row->bytes), TAG + thread);
    }
}

/* halo26: the packed faces, edges and corners of a cube, on a periodic grid; `bytes` is one face. */

static int neighbour(int direction, int sign) {
    int sides[3] = {0}, rank = 0;
    MPI_Dims_create(job.ranks, 3, sides);
    for (int axis = 0, stride = 1; axis < 3; stride *= sides[axis++], direction /= 3) {
        int here = job.rank / stride % sides[axis];
        rank += (here + sign * (direction % 3 - 1) + sides[axis]) % sides[axis] * stride;
    }
    return rank;
}

/* Directions count to 27 in base 3, without the middle one. */
static int direction_of(int message) { return message + (message >= NEIGHBOURS / 2); }

static void plan_halo26(Row *row) {
    size_t edge = sizeof(double) * (size_t)ceil(sqrt((double)row->bytes / sizeof(double)));
    size_t bytes_by_moves[] = {0, row->bytes, edge, sizeof(double)};
    for (int m = 0; m < NEIGHBOURS; m++) {
        int d = direction_of(m);
        size_t bytes = bytes_by_moves[(d % 3 != 1) + (d / 3 % 3 != 1) + (d / 9 != 1)];
        row_expect(row, (Piece){row->send_bytes, bytes, row->send_bytes, neighbour(d, -1)});
        row->send_bytes += slot(bytes);
    }
}

static bool open_halo26(Row *row) {
    int *targets = row->state = allocate(NEIGHBOURS, sizeof *targets);
    for (int m = 0; m < NEIGHBOURS; m++) targets[m] = neighbour(direction_of(m), 1);
    return true;
}

static void run_halo26(Row *row, long first, long iterations) {
    const Piece *parts = row->pieces;
    const int *targets = row->state;
    MPI_Request requests[2 * NEIGHBOURS];
    for (long i = first; i < first + iterations; i++) {
        for (int m = 0; m < NEIGHBOURS; m++) {
            MPI_Irecv(incoming(row) + parts[m].at, (int)parts[m].bytes, MPI_BYTE, parts[m].from, m,
                      MPI_COMM_WORLD, &requests[m]);
            copy_out(row, i, parts[m].at, parts[m].bytes);
        }
        copies_wait(row);
        for (int m = 0; m < NEIGHBOURS; m++)
            MPI_Isend(outgoing(row, i) + parts[m].at, (int)parts[m].bytes, MPI_BYTE, targets[m], m,
                      MPI_COMM_WORLD, &requests[NEIGHBOURS + m]);
        for (int left = NEIGHBOURS, m; row->by_hand && left > 0; left--) {
            MPI_Waitany(NEIGHBOURS, requests, &m, MPI_STATUS_IGNORE);
            copy_in(row, parts[m].at, parts[m].bytes);
        }
        MPI_Waitall(2 * NEIGHBOURS, requests, MPI_STATUSES_IGNORE);
        copies_wait(row);
    }
}

/* held: no traffic; `bytes` is the idle time in milliseconds before memory is read. */
static void plan_held(Row *row) { row->memory = HOST; }

const Case point_to_point_cases[] = {
    {"latency", plan_latency, run_latency, NULL, NULL},
    {"hostpeer", plan_host_peer, run_latency, NULL, NULL},
    {"window", plan_window, run_window, open_window, free_state},
    {"halo", plan_halo, run_halo, open_halo, close_halo},
    {"calls", plan_calls, run_halo, open_halo, close_halo},
    {"threads", plan_threads, run_threads, open_threads, NULL},
    {"halo26", plan_halo26, run_halo26, open_halo26, free_state},
    {"held", plan_held, NULL, NULL, NULL},
    {0},
};
