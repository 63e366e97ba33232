/* A row is one case at one size. Its case plans which bytes must arrive where, and runs iterations,
 * either directly on device memory or staged by hand through the program's own pinned buffers. */
#ifndef BENCH_H
#define BENCH_H

#include <mpi.h>

#include "driver.h"

/* Iteration i sends from SHIFT * (i % PHASES) bytes into the send buffer. What arrives therefore
 * differs from one iteration to the next, with no GPU work added to the timed loop. */
enum { PHASES = 4, SHIFT = 512 };

/* `bytes` at `at` in the receive buffer come from `offset` in the send buffer of rank `from`. */
typedef struct {
    size_t at, bytes, offset;
    int from;
} Piece;
enum { SUM_OF_ALL_RANKS = -1 };

typedef struct Row Row;

typedef struct {
    const char *name;
    /* Sets the buffer sizes, `operations` and the pieces; touches no buffer. */
    void (*plan)(Row *);
    void (*run)(Row *, long first, long iterations);
    /* Optional. `open` returns false if the row cannot run here. */
    bool (*open)(Row *);
    void (*close)(Row *);
} Case;

struct Row {
    const char *text;
    const Case *what;
    size_t bytes;
    Kind memory;
    size_t misalign, block;
    int count;
    bool persistent, wildcard, span, kernel;

    size_t send_bytes, recv_bytes;
    double operations; /* per iteration; a row's figure is the time of one */
    Piece *pieces;
    size_t piece_count;

    bool by_hand;
    char *send, *recv, *pinned_send, *pinned_recv;
    void *state; /* the case's own */
};

/* The latency case's loop, which C, Fortran and Python each supply. */
typedef struct {
    char *send[PHASES], *recv;
    void (*stage_out)(int phase), (*stage_in)(void);
    long first, iterations;
    int bytes, peer, source, tag, serves, by_hand;
} Rally;
typedef void RallyLoop(const Rally *);

typedef struct {
    int rank, ranks;
    bool cuda, by_hand, threads;
    double batch_seconds;
    const char *kernels;
    RallyLoop *rally;
} Job;
extern Job job;

int bench_run(int argc, char **argv, RallyLoop *rally);
RallyLoop rally_in_c, rally_in_fortran;

/* row.c */
extern const Case point_to_point_cases[], datatype_cases[], collective_cases[];
_Noreturn void fail(const char *problem, const char *text);
void *allocate(size_t count, size_t size);
void row_parse(Row *row, const char *text);
void row_expect(Row *row, Piece piece);

/* buffers.c */
void buffers_create(Row *rows, int count);
/* New contents in the send buffer, and a marker in every byte of the receive buffer. */
void buffers_renew(const Row *row, unsigned generation);
/* Whether the receive buffer holds this iteration's data, and the marker everywhere else. */
bool buffers_right(const Row *row, unsigned generation, long iteration);

/* measure.c */
void say(const char *format, ...) __attribute__((format(printf, 1, 2)));
void measure(Row *row);
void held_start(void);
void held_report(const Row *row);

static inline int next_rank(void) { return (job.rank + 1) % job.ranks; }
static inline int previous_rank(void) { return (job.rank + job.ranks - 1) % job.ranks; }

static inline char *source(const Row *row, long iteration) {
    return row->send + SHIFT * (iteration % PHASES);
}

/* The addresses that MPI is given. */
static inline char *outgoing(const Row *row, long iteration) {
    return row->by_hand ? row->pinned_send : source(row, iteration);
}
static inline char *incoming(const Row *row) { return row->by_hand ? row->pinned_recv : row->recv; }

/* Staging by hand: start any number of copies, then wait once. These do nothing in the direct form. */
static inline void copy_out(const Row *row, long iteration, size_t at, size_t bytes) {
    if (row->by_hand) driver_download(row->pinned_send + at, source(row, iteration) + at, bytes);
}
static inline void copy_in(const Row *row, size_t at, size_t bytes) {
    if (row->by_hand) driver_upload(row->recv + at, row->pinned_recv + at, bytes);
}
static inline void copies_wait(const Row *row) {
    if (row->by_hand) driver_wait();
}

#endif
