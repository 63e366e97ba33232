/* Calls that resemble those of doctor's probes, but that none of them makes. Under a verdict only `plain_put`
 * may go native. Two ranks. */
#include "test.h"

enum { BYTES = 1000 };
#define PEER (1 - rank)

/* One run of bytes, but no predefined type. */
static MPI_Datatype derived;

static void put(int target_count, MPI_Datatype target_type) {
    buffer origin = buffer_filled(DEVICE, BYTES, rank), exposed = buffer_new(HOST, BYTES);
    MPI_Win window;
    MPI_Win_create(exposed.at, BYTES, 1, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_fence(0, window);
    MPI_Put(origin.at, BYTES, MPI_BYTE, PEER, 0, target_count, target_type, window);
    MPI_Win_fence(0, window);
    CHECK_PATTERN(exposed, PEER, BYTES);
    MPI_Win_free(&window);
    buffer_free(origin), buffer_free(exposed);
}

static void plain_put(void) { put(BYTES, MPI_BYTE); }

static void derived_type_at_the_target(void) { put(1, derived); }

static void derived_type_on_the_host(void) {
    buffer from = buffer_filled(DEVICE, BYTES, rank), to = buffer_new(HOST, BYTES);
    MPI_Allgather(from.at, BYTES, MPI_BYTE, to.at, 1, derived, MPI_COMM_SELF);
    CHECK_PATTERN(to, rank, BYTES);
    buffer_free(from), buffer_free(to);
}

static void check_halves(buffer both, uint64_t first, uint64_t second) {
    char want[2 * BYTES];
    pattern(want, BYTES, first), pattern(want + BYTES, BYTES, second);
    CHECK_BUFFER(both, want, 2 * BYTES);
}

static void parts_in_two_kinds_of_memory(void) {
    buffer device = buffer_filled(DEVICE, BYTES, rank), pool = buffer_filled(POOL, BYTES, 10 + rank);
    buffer to = buffer_new(HOST, 2 * BYTES);
    int neighbours[] = {rank, PEER}, counts[] = {BYTES, BYTES};
    MPI_Aint sent[] = {0, pool.at - device.at}, received[] = {0, BYTES};
    MPI_Datatype types[] = {MPI_BYTE, MPI_BYTE};
    MPI_Comm graph;
    MPI_Dist_graph_create_adjacent(WORLD, 2, neighbours, counts, 2, neighbours, counts, MPI_INFO_NULL, 0, &graph);
    MPI_Neighbor_alltoallw(device.at, counts, sent, types, to.at, counts, received, types, graph);
    check_halves(to, rank, 10 + PEER);
    MPI_Comm_free(&graph);
    buffer_free(device), buffer_free(pool), buffer_free(to);
}

static void one_type_over_host_and_device(void) {
    buffer host = buffer_filled(HOST, BYTES, 1), device = buffer_filled(DEVICE, BYTES, 2);
    buffer packed = buffer_new(HOST, 2 * BYTES);
    MPI_Datatype both;
    MPI_Type_create_hindexed_block(2, BYTES, (MPI_Aint[]){0, device.at - host.at}, MPI_BYTE, &both);
    MPI_Type_commit(&both);
    MPI_Pack(host.at, 1, both, packed.at, 2 * BYTES, &(int){0}, WORLD);
    check_halves(packed, 1, 2);
    buffer_clear(packed);
    MPI_Sendrecv(host.at, 1, both, PEER, 0, packed.at, 2 * BYTES, MPI_BYTE, PEER, 0, WORLD, MPI_STATUS_IGNORE);
    check_halves(packed, 1, 2);
    MPI_Type_free(&both);
    buffer_free(host), buffer_free(device), buffer_free(packed);
}

int main(void) {
    test_start(MPI_THREAD_SINGLE);
    MPI_Type_contiguous(BYTES, MPI_BYTE, &derived);
    MPI_Type_commit(&derived);
    RUN(plain_put);
    RUN(derived_type_at_the_target);
    RUN(derived_type_on_the_host);
    RUN(parts_in_two_kinds_of_memory);
    RUN(one_type_over_host_and_device);
    MPI_Type_free(&derived);
    return test_finish();
}
