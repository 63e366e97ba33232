/* Partitioned communication from rank 0 to rank 1. */
#include "test.h"

/* On host memory, Open MPI 5.0 misplaces the partitions of a type with gaps, and MPI_Parrived answers too
 * early if the two sides have different partitions. */
#ifdef OPEN_MPI
#define IS_FAULTY 1
#else
#define IS_FAULTY 0
#endif

enum { PARTITIONS = 8 };
enum marking { ONE_BY_ONE, RANGES, LIST, MARKINGS };

/* Each partition gets its data only just before it is marked ready. */
static void send_round(enum marking marking, buffer data, const char *contents, MPI_Request request) {
    size_t bytes = data.bytes / PARTITIONS;
    for (int first = PARTITIONS - 2; first >= 0; first -= 2) {
        buffer_write(data, first * bytes, contents + first * bytes, 2 * bytes);
        if (marking == RANGES)
            MPI_Pready_range(first, first + 1, request);
        else if (marking == LIST)
            MPI_Pready_list(2, (int[]){first + 1, first}, request);
        else
            MPI_Pready(first, request), MPI_Pready(first + 1, request);
    }
}

/* A partition that has arrived is the program's: what it stores there must outlast the wait. */
static void receive_early(buffer data, int partitions, char *want, MPI_Request request) {
    size_t bytes = data.bytes / partitions, start = bytes;
    char *got = host_new(bytes);
    for (int arrived = 0; !arrived;)
        MPI_Parrived(request, 1, &arrived);
    buffer_read(data, start, got, bytes);
    CHECK_BYTES(got, want + start, bytes);
    memset(want + start, 7, bytes);
    buffer_write(data, start, want + start, bytes);
    MPI_Parrived(request, 1, &(int){0});
    free(got);
}

/* `count` ints in each of the sender's partitions, `stride` apart. The receiver may have fewer partitions. */
static void transfer(enum kind kind, int count, int stride, int partitions) {
    MPI_Request request;
    MPI_Datatype type;
    MPI_Type_create_resized(MPI_INT, 0, stride * sizeof(int), &type);
    MPI_Type_commit(&type);
    buffer data = buffer_new(kind, PARTITIONS * count * stride * sizeof(int));
    int *contents = host_new(data.bytes);
    MPI_Datatype used = stride > 1 ? type : MPI_INT;
    if (rank == 0)
        MPI_Psend_init(data.at, PARTITIONS, count, used, 1, 0, WORLD, MPI_INFO_NULL, &request);
    else
        MPI_Precv_init(data.at, partitions, count * PARTITIONS / partitions, used, 0, 0, WORLD, MPI_INFO_NULL, &request);
    for (enum marking marking = 0; marking < MARKINGS; marking++) {
        doing("%s memory, %d ints, stride %d, %d partitions, marking %d", kind_name(kind), count, stride, partitions,
              marking);
        pattern(contents, data.bytes, count + marking);
        for (size_t i = 0; rank == 1 && i < data.bytes / sizeof(int); i++)
            if (i % stride)
                memset(&contents[i], BLANK, sizeof(int));
        buffer_clear(data);
        marking == LIST ? MPI_Startall(1, &request) : MPI_Start(&request);
        if (rank == 0)
            send_round(marking, data, (char *)contents, request);
        else if (marking != RANGES && (partitions == PARTITIONS || !IS_FAULTY))
            receive_early(data, partitions, (char *)contents, request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK_BUFFER(data, contents, data.bytes);
        MPI_Barrier(WORLD);
    }
    MPI_Request_free(&request);
    MPI_Type_free(&type);
    buffer_free(data), free(contents);
}

/* The receiver asks for a partition of which only the first half has been sent. Whatever MPI answers, all of it
 * is there after the wait. Stores to a partition that had really arrived still outlast the wait. */
static void half_a_partition(void) {
    enum { COUNT = 100, SENT = COUNT * sizeof(int), RECEIVED = 2 * SENT };
    MPI_Request request;
    buffer data = buffer_new(DEVICE, PARTITIONS * SENT);
    char *contents = host_new(data.bytes);
    if (rank == 0)
        MPI_Psend_init(data.at, PARTITIONS, COUNT, MPI_INT, 1, 0, WORLD, MPI_INFO_NULL, &request);
    else
        MPI_Precv_init(data.at, PARTITIONS / 2, 2 * COUNT, MPI_INT, 0, 0, WORLD, MPI_INFO_NULL, &request);
    for (int round = 0; round < 3; round++) {
        doing("half a partition, round %d", round);
        pattern(contents, data.bytes, round);
        buffer_clear(data);
        MPI_Start(&request);
        if (rank == 0) {
            buffer_write(data, 0, contents, data.bytes);
            MPI_Pready_range(0, 2, request);
            MPI_Barrier(WORLD);
            MPI_Pready_range(3, PARTITIONS - 1, request);
        } else {
            /* A right answer is no, so the asking has to end. */
            int arrived = 0;
            for (double end = MPI_Wtime() + 0.3; !arrived && MPI_Wtime() < end;)
                MPI_Parrived(request, 1, &arrived);
            MPI_Parrived(request, 0, &arrived);
            if (arrived) {
                memset(contents, 7, RECEIVED);
                buffer_write(data, 0, contents, RECEIVED);
            }
            MPI_Barrier(WORLD);
        }
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK_BUFFER(data, contents, data.bytes);
        MPI_Barrier(WORLD);
    }
    MPI_Request_free(&request);
    buffer_free(data), free(contents);
}

int main(void) {
    test_start(MPI_THREAD_SINGLE);
    CHECK_EQ(ranks, 2);
    for (enum kind kind = DEVICE; kind < KINDS; kind++)
        transfer(kind, 100, 1, PARTITIONS);
    transfer(DEVICE, 20000, 1, PARTITIONS);
    if (!IS_FAULTY || !host_only())
        transfer(DEVICE, 100, 2, PARTITIONS);
    transfer(DEVICE, 100, 1, PARTITIONS / 2);
    half_a_partition();
    return test_finish();
}
