/* The rows' buffers, their contents and the check of what arrived.
 *
 * Every send buffer is a stretch of one cyclic table of doubles, so filling and checking 100 MB are
 * plain copies. The values are whole numbers, so a sum has the same bits in any order. */
#include <stdint.h>
#include <string.h>

#include "bench.h"

enum {
    TABLE_VALUES = 500009, /* a prime: a chunk that lands in the wrong place shows */
    TABLE_BYTES = TABLE_VALUES * sizeof(double),
    CHUNK = 1 << 20,
    GUARD = 256,
    MARKER = 0xEE,
    SLACK = PHASES * SHIFT + GUARD,
};

static char *table, *arrived, *expected;

static size_t smaller(size_t a, size_t b) { return a < b ? a : b; }
static size_t larger(size_t a, size_t b) { return a > b ? a : b; }

static char *scratch(size_t bytes) {
    char *memory = job.cuda ? driver_allocate_pinned(bytes) : allocate(bytes, 1);
    return memset(memory, 0, bytes);
}

static void create_table(void) {
    table = scratch(TABLE_BYTES);
    uint64_t state = 1;
    for (size_t i = 0; i < TABLE_VALUES; i++) {
        state = state * 6364136223846793005u + 1442695040888963407u;
        ((double *)table)[i] = (double)(state >> 18);
    }
    arrived = scratch(CHUNK);
    expected = memset(allocate(CHUNK, 1), MARKER, CHUNK);
}

/* One pair of buffers per kind of memory serves all rows, as in a program that allocates once. */
void buffers_create(Row *rows, int count) {
    create_table();
    size_t bytes[KINDS] = {0}, pinned_bytes = 0;
    for (Row *row = rows; row < rows + count; row++) {
        size_t need = larger(row->send_bytes, row->recv_bytes) + row->misalign + SLACK;
        bytes[row->memory] = larger(bytes[row->memory], need);
        if (row->by_hand) pinned_bytes = larger(pinned_bytes, need);
    }
    char *send[KINDS] = {0}, *recv[KINDS] = {0};
    for (Kind kind = 0; kind < KINDS; kind++) {
        if (!bytes[kind]) continue;
        send[kind] = driver_allocate(kind, bytes[kind]);
        recv[kind] = driver_allocate(kind, bytes[kind]);
        /* Resident from the start, so that they do not count as what the library holds. */
        if (kind == HOST) memset(send[kind], MARKER, bytes[kind]), memset(recv[kind], MARKER, bytes[kind]);
    }
    char *pinned_send = pinned_bytes ? driver_allocate_pinned(pinned_bytes) : NULL;
    char *pinned_recv = pinned_bytes ? driver_allocate_pinned(pinned_bytes) : NULL;
    for (Row *row = rows; row < rows + count; row++) {
        if (!send[row->memory] || !recv[row->memory]) continue;
        row->send = send[row->memory] + row->misalign;
        row->recv = recv[row->memory] + row->misalign;
        row->pinned_send = pinned_send;
        row->pinned_recv = pinned_recv;
    }
}

/* Where in the table byte `offset` of a rank's send buffer is. */
static size_t position(int rank, unsigned generation, size_t offset) {
    return (((size_t)rank * 15013 + (size_t)generation * 1009) * sizeof(double) + offset) % TABLE_BYTES;
}

static void host_copy(void *to, const void *from, size_t bytes) { memcpy(to, from, bytes); }

static void copy_table(void (*copy)(void *, const void *, size_t), char *to, size_t from, size_t bytes) {
    for (size_t done = 0; done < bytes; from = 0) {
        size_t step = smaller(bytes - done, TABLE_BYTES - from);
        copy(to + done, table + from, step);
        done += step;
    }
}

static void add_table(double *to, size_t from, size_t values) {
    from /= sizeof(double);
    for (size_t done = 0; done < values; from = 0) {
        size_t step = smaller(values - done, TABLE_VALUES - from);
        for (size_t i = 0; i < step; i++) to[done + i] += ((const double *)table)[from + i];
        done += step;
    }
}

void buffers_renew(const Row *row, unsigned generation) {
    size_t from = position(job.rank, generation, 0), bytes = row->send_bytes + PHASES * SHIFT;
    if (row->memory == HOST) {
        copy_table(host_copy, row->send, from, bytes);
        memset(row->recv, MARKER, row->recv_bytes + GUARD);
        return;
    }
    /* A write by the GPU moves managed pages there, where an application's kernel would leave them. */
    if (row->memory == MANAGED) driver_set(row->send, 0, bytes);
    copy_table(driver_upload, row->send, from, bytes);
    driver_set(row->recv, MARKER, row->recv_bytes + GUARD);
    driver_wait();
}

static void expect_chunk(const Row *row, unsigned generation, long iteration, size_t start, size_t end) {
    memset(expected, MARKER, end - start);
    for (const Piece *piece = row->pieces; piece < row->pieces + row->piece_count; piece++) {
        size_t low = larger(piece->at, start), high = smaller(piece->at + piece->bytes, end);
        if (low >= high) continue;
        size_t offset = (size_t)(source(row, iteration) - row->send) + piece->offset + low - piece->at;
        char *to = expected + (low - start);
        bool sum = piece->from == SUM_OF_ALL_RANKS;
        copy_table(host_copy, to, position(sum ? 0 : piece->from, generation, offset), high - low);
        for (int rank = 1; sum && rank < job.ranks; rank++)
            add_table((double *)to, position(rank, generation, offset), (high - low) / sizeof(double));
    }
}

bool buffers_right(const Row *row, unsigned generation, long iteration) {
    size_t total = row->recv_bytes + GUARD;
    for (size_t start = 0; start < total; start += CHUNK) {
        size_t bytes = smaller(CHUNK, total - start);
        bool on_host = row->memory == HOST;
        if (!on_host) driver_download(arrived, row->recv + start, bytes);
        expect_chunk(row, generation, iteration, start, start + bytes);
        if (!on_host) driver_wait();
        if (memcmp(on_host ? row->recv + start : arrived, expected, bytes)) return false;
    }
    return true;
}
