/* Halo swaps of derived types. By hand, a vector is packed by a 2D copy, or with the `span` option
 * copied whole and left to MPI; the other types, and a vector with `kernel`, are packed by a kernel. */
#include <math.h>
#include <stdint.h>
#include <stdlib.h>

#include "bench.h"

enum { TAG = 1, VECTOR_SPACING = 2, INDEXED_SPACING = 8 };

/* The arguments of the kernels: `count` doubles in runs of `run`, at `step` within a run and `stride`
 * between runs; or at the places in `index`. */
typedef struct {
    unsigned count, run, step, stride, start;
    int *index;
} Shape;

typedef struct {
    MPI_Datatype type;
    Shape shape;
    void *pack, *unpack;
    char *packed;
} Exchange;

static void expect_block(Row *row, size_t at, size_t bytes) {
    row_expect(row, (Piece){at, bytes, at, previous_rank()});
    row->send_bytes = row->recv_bytes;
}

static size_t packed_bytes(const Row *row) { return row->piece_count * row->block; }

static bool open_exchange(Row *row, MPI_Datatype type, Shape shape) {
    Exchange *exchange = row->state = allocate(1, sizeof *exchange);
    *exchange = (Exchange){.type = type, .shape = shape};
    MPI_Type_commit(&exchange->type);
    if (!row->by_hand || !row->kernel) return true;
    exchange->pack = driver_kernel(job.kernels, shape.index ? "pack_indexed" : "pack_strided");
    exchange->unpack = driver_kernel(job.kernels, shape.index ? "unpack_indexed" : "unpack_strided");
    exchange->packed = driver_allocate(DEVICE, packed_bytes(row));
    return exchange->pack && exchange->unpack && exchange->packed;
}

static void close_exchange(Row *row) {
    Exchange *exchange = row->state;
    MPI_Type_free(&exchange->type);
    free(exchange);
}

/* vector: blocks of `block` bytes, with gaps of the same size. */

static void plan_vector(Row *row) {
    if (row->block % sizeof(double) || row->bytes % row->block)
        fail("needs whole blocks of whole doubles", row->text);
    for (size_t at = 0; at < row->bytes; at += row->block)
        expect_block(row, VECTOR_SPACING * at, row->block);
}

static bool open_vector(Row *row) {
    unsigned run = (unsigned)(row->block / sizeof(double));
    MPI_Datatype type;
    MPI_Type_vector((int)row->piece_count, (int)run, (int)(VECTOR_SPACING * run), MPI_DOUBLE, &type);
    Shape shape = {(unsigned)(row->bytes / sizeof(double)), run, 1, VECTOR_SPACING * run, 0, NULL};
    return open_exchange(row, type, shape);
}

/* face: of a cube of doubles with one ghost layer, across the fastest axis, so no two are adjacent. */

static Shape face_shape(const Row *row) {
    unsigned side = (unsigned)ceil(sqrt((double)row->bytes / sizeof(double))), padded = side + 2;
    return (Shape){side * side, side, padded, padded * padded, padded * padded + padded + 1, NULL};
}

static void plan_face(Row *row) {
    Shape face = face_shape(row);
    row->block = sizeof(double);
    row->kernel = !row->span;
    for (size_t i = 0; i < face.count; i++) {
        size_t place = face.start + i / face.run * face.stride + i % face.run * face.step;
        expect_block(row, place * sizeof(double), sizeof(double));
    }
}

static bool open_face(Row *row) {
    Shape face = face_shape(row);
    int side = (int)face.run, padded = (int)face.step;
    MPI_Datatype type;
    MPI_Type_create_subarray(3, (int[]){padded, padded, padded}, (int[]){side, side, 1}, (int[]){1, 1, 1},
                             MPI_ORDER_C, MPI_DOUBLE, &type);
    return open_exchange(row, type, face);
}

/* indexed: one double in eight, at random places and in random order. */

static void plan_indexed(Row *row) {
    if (row->bytes % sizeof(double)) fail("needs whole doubles", row->text);
    unsigned short seed[3] = {1, 2, 3};
    row->block = sizeof(double);
    row->kernel = !row->span;
    for (size_t i = 0; i < row->bytes / sizeof(double); i++) {
        size_t place = i * INDEXED_SPACING + (size_t)nrand48(seed) % INDEXED_SPACING;
        expect_block(row, place * sizeof(double), sizeof(double));
        Piece *other = &row->pieces[(size_t)nrand48(seed) % (i + 1)], newest = row->pieces[i];
        row->pieces[i] = *other;
        *other = newest;
    }
}

static bool open_indexed(Row *row) {
    size_t count = row->piece_count;
    int *places = allocate(count, sizeof *places);
    for (size_t i = 0; i < count; i++) places[i] = (int)(row->pieces[i].at / sizeof(double));
    MPI_Datatype type;
    MPI_Type_create_indexed_block((int)count, 1, places, MPI_DOUBLE, &type);
    Shape shape = {.count = (unsigned)count};
    if (row->by_hand) {
        shape.index = (int *)driver_allocate(DEVICE, count * sizeof *places);
        driver_upload(shape.index, places, count * sizeof *places);
        driver_wait();
    }
    free(places);
    return open_exchange(row, type, shape);
}

static void launch(Exchange *exchange, void *kernel, char *spread) {
    driver_launch(kernel, exchange->shape.count, (void *[]){&exchange->packed, &spread, &exchange->shape});
}

static void pack_by_hand(Row *row, long i) {
    Exchange *exchange = row->state;
    if (row->kernel) {
        launch(exchange, exchange->pack, source(row, i));
        driver_download(row->pinned_send, exchange->packed, packed_bytes(row));
    } else {
        driver_download_rows(row->pinned_send, source(row, i), VECTOR_SPACING * row->block, row->block,
                             row->piece_count);
    }
    driver_wait();
}

static void unpack_by_hand(Row *row) {
    Exchange *exchange = row->state;
    if (row->kernel) {
        driver_upload(exchange->packed, row->pinned_recv, packed_bytes(row));
        launch(exchange, exchange->unpack, row->recv);
    } else {
        driver_upload_rows(row->recv, row->pinned_recv, VECTOR_SPACING * row->block, row->block,
                           row->piece_count);
    }
    driver_wait();
}

static void swap_packed(Row *row, long i) {
    int bytes = (int)packed_bytes(row);
    MPI_Request request;
    MPI_Irecv(row->pinned_recv, bytes, MPI_BYTE, previous_rank(), TAG, MPI_COMM_WORLD, &request);
    pack_by_hand(row, i);
    MPI_Send(row->pinned_send, bytes, MPI_BYTE, next_rank(), TAG, MPI_COMM_WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    unpack_by_hand(row);
}

static void swap_typed(Row *row, long i) {
    MPI_Datatype type = ((Exchange *)row->state)->type;
    MPI_Request request;
    copy_out(row, i, 0, row->send_bytes);
    /* The gaps go back to the device with the data, so they must be fetched first. */
    if (row->by_hand) driver_download(row->pinned_recv, row->recv, row->recv_bytes);
    copies_wait(row);
    MPI_Irecv(incoming(row), 1, type, previous_rank(), TAG, MPI_COMM_WORLD, &request);
    MPI_Send(outgoing(row, i), 1, type, next_rank(), TAG, MPI_COMM_WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    copy_in(row, 0, row->recv_bytes);
    copies_wait(row);
}

static void run_exchange(Row *row, long first, long iterations) {
    for (long i = first; i < first + iterations; i++) {
        if (row->by_hand && !row->span) swap_packed(row, i);
        else swap_typed(row, i);
    }
}

const Case datatype_cases[] = {
    {"vector", plan_vector, run_exchange, open_vector, close_exchange},
    {"face", plan_face, run_exchange, open_face, close_exchange},
    {"indexed", plan_indexed, run_exchange, open_indexed, close_exchange},
    {0},
};
