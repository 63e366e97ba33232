/* Sends typed buffers round a ring twice, in host memory and in the memory under test, and compares. */
#ifndef DATATYPE_H
#define DATATYPE_H

#include "test.h"

/* A buffer argument, less its address. */
typedef struct {
    MPI_Datatype type;
    int count;
    enum kind kind;
    size_t skew;
    int from_bottom; /* pass MPI_BOTTOM, and the address inside the type */
    MPI_Aint *map;   /* if known: the offset of each byte of an element, by the standard */
} side;

/* The same bytes in the memory under test and on the host. */
typedef struct {
    buffer tested, host;
    MPI_Aint lowest; /* the type map's offset of the first byte of each */
} twins;

HELPER MPI_Datatype committed(MPI_Datatype type) {
    MPI_Type_commit(&type);
    return type;
}

HELPER MPI_Aint extent_of(MPI_Datatype type) {
    MPI_Aint lower, extent;
    MPI_Type_get_extent(type, &lower, &extent);
    return extent;
}

HELPER MPI_Count size_of(MPI_Datatype type) {
    MPI_Count size;
    MPI_Type_size_x(type, &size);
    return size;
}

/* MPICH before 4.2 on UCX fails a receive with gaps if a fragment of the message ends inside a predefined
 * type. No twin can keep an MPI_SHORT_INT whole, and a sender without gaps keeps nothing whole. */
HELPER int mpi_needs_whole_elements(void) {
    return 10 * MPI_VERSION + MPI_SUBVERSION < 41 && mpi_is("ch4:ucx");
}

/* How many bytes `count` elements span, and from which offset. */
HELPER size_t span_of(MPI_Datatype type, int count, MPI_Aint *lowest) {
    MPI_Aint length, reach = (count - 1) * extent_of(type);
    *lowest = 0;
    if (!count || !size_of(type))
        return 0;
    MPI_Type_get_true_extent(type, lowest, &length);
    *lowest += reach < 0 ? reach : 0;
    return length + labs(reach);
}

HELPER twins twins_new(side s, uint64_t seed) {
    twins t;
    size_t bytes = span_of(s.type, s.count, &t.lowest);
    t.tested = buffer_new_skewed(s.kind, bytes, s.skew);
    t.host = buffer_filled(HOST, bytes, seed);
    buffer_fill(t.tested, seed);
    return t;
}

HELPER void twins_compare_and_free(twins t) {
    CHECK_BUFFER(t.tested, t.host.at, t.host.bytes);
    buffer_free(t.tested);
    buffer_free(t.host);
}

/* Starts a send or a receive. A type made for MPI_BOTTOM is freed while the request uses it. */
HELPER MPI_Request start(int send, side s, char *origin, int peer, MPI_Comm comm) {
    MPI_Request request;
    if (s.from_bottom) {
        MPI_Aint address;
        MPI_Get_address(origin, &address);
        MPI_Type_create_hindexed(1, &s.count, &address, s.type, &s.type);
        MPI_Type_commit(&s.type);
        origin = MPI_BOTTOM;
        s.count = 1;
    }
    if (send)
        MPI_Isend(origin, s.count, s.type, peer, 0, comm, &request);
    else
        MPI_Irecv(origin, s.count, s.type, peer, 0, comm, &request);
    if (s.from_bottom)
        MPI_Type_free(&s.type);
    return request;
}

HELPER MPI_Status pass_on(side out, char *from, side in, char *to, MPI_Comm comm) {
    int me, size;
    MPI_Status status;
    MPI_Comm_rank(comm, &me);
    MPI_Comm_size(comm, &size);
    MPI_Request requests[2];
    requests[0] = start(0, in, to, (me + size - 1) % size, comm);
    requests[1] = start(1, out, from, (me + 1) % size, comm);
    MPI_Wait(&requests[0], &status);
    MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
    return status;
}

/* Messages that MPI itself got wrong on the host. Open MPI 5.0 does, with misaligned types. */
static int host_faults __attribute__((unused));

/* Makes the standard the reference, if the host differs from it and from the memory under test. */
HELPER void correct_host(side out, uint64_t sent_seed, side in, uint64_t own_seed, twins to) {
    MPI_Aint lowest, out_extent = extent_of(out.type), in_extent = extent_of(in.type);
    size_t span = span_of(out.type, out.count, &lowest), bytes = to.host.bytes;
    size_t out_size = size_of(out.type), in_size = size_of(in.type);
    char *sent = host_new(span + 1), *want = host_new(bytes + 1), *got = host_new(bytes + 1);
    buffer_read(to.tested, 0, got, bytes);
    if (memcmp(got, to.host.at, bytes)) {
        pattern(sent, span, sent_seed);
        pattern(want, bytes, own_seed);
        for (size_t byte = 0; byte < out.count * out_size; byte++)
            want[byte / in_size * in_extent + in.map[byte % in_size] - to.lowest] =
                sent[byte / out_size * out_extent + out.map[byte % out_size] - lowest];
        host_faults += memcmp(want, to.host.at, bytes) != 0;
        memcpy(to.host.at, want, bytes);
    }
    free(sent);
    free(want);
    free(got);
}

/* Every byte of both buffers, gaps and guards included, must end as it does on the host. */
HELPER void compare_with_host(side out, side in, MPI_Comm comm) {
    static uint64_t seed;
    seed += 2 * ranks;
    twins from = twins_new(out, seed + 2 * rank), to = twins_new(in, seed + 2 * rank + 1);
    MPI_Status got = pass_on(out, from.tested.at - from.lowest, in, to.tested.at - to.lowest, comm);
    out.from_bottom = in.from_bottom = 0;
    MPI_Status want = pass_on(out, from.host.at - from.lowest, in, to.host.at - to.lowest, comm);
    CHECK_EQ(count_of(&got, MPI_BYTE), count_of(&want, MPI_BYTE));
    CHECK_EQ(count_of(&got, in.type), count_of(&want, in.type));
    int sender = comm == WORLD ? (rank + ranks - 1) % ranks : rank;
    if (in.map)
        correct_host(out, seed + 2 * sender, in, seed + 2 * rank + 1, to);
    twins_compare_and_free(from);
    twins_compare_and_free(to);
}

/* The same type on both sides, in device memory. */
HELPER void compare_type(MPI_Datatype type, int count) {
    side both = {.type = type, .count = count, .kind = DEVICE};
    compare_with_host(both, both, WORLD);
}

HELPER void compare_and_free(MPI_Datatype type, int count) {
    MPI_Type_commit(&type);
    compare_type(type, count);
    MPI_Type_free(&type);
}

#endif
