/* The five failures of CUDA-aware MPIs that the library exists to end.  failures NAME [SECONDS] */
#include "test.h"
#include <signal.h>

static unsigned patience;

/* A master with no GPU deals small messages to workers, who use them at once. It is an odd rank, so that the
 * partial variant takes its library away too. */
static void early_return(void) {
    enum { MASTER = 1, BYTES = 292, ROUNDS = 20 };
    buffer b = buffer_new(rank == MASTER ? HOST : DEVICE, BYTES);
    for (int round = 0; round < ROUNDS; round++) {
        for (int worker = 0; worker < ranks; worker++) {
            int work = 2 * (round * ranks + worker), answer = work + 1;
            if (rank == MASTER && worker != MASTER) {
                buffer_fill(b, work);
                MPI_Send(b.at, BYTES, MPI_BYTE, worker, 0, WORLD);
                MPI_Recv(b.at, BYTES, MPI_BYTE, worker, 0, WORLD, MPI_STATUS_IGNORE);
                CHECK_PATTERN(b, answer, BYTES);
            } else if (rank != MASTER && worker == rank) {
                MPI_Recv(b.at, BYTES, MPI_BYTE, MASTER, 0, WORLD, MPI_STATUS_IGNORE);
                CHECK_PATTERN(b, work, BYTES);
                buffer_fill(b, answer);
                MPI_Send(b.at, BYTES, MPI_BYTE, MASTER, 0, WORLD);
                buffer_clear(b);
            }
        }
    }
    CHECK(rank != MASTER || !dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD));
}

static void pass_along(enum kind kind, int bytes, int from, int seed) {
    doing("%d bytes of %s memory from rank %d", bytes, kind_name(kind), from);
    buffer b = rank == from ? buffer_filled(kind, bytes, seed) : buffer_new(kind, bytes);
    if (rank == from) {
        MPI_Send(b.at, bytes, MPI_BYTE, !from, 0, WORLD);
    } else {
        MPI_Recv(b.at, bytes, MPI_BYTE, from, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK_PATTERN(b, seed, bytes);
    }
    buffer_free(b);
}

/* Each rank picks its own GPU after MPI_Init. */
static void no_ipc(void) {
    for (int round = 0; round < 6; round++)
        pass_along(DEVICE, MiB, round % 2, round);
    pass_along(DEVICE, 100 * 1000 * 1000, 0, 7);
}

static void give_up(int signal) {
    static const char message[] = "the window made no progress\n";
    _exit(write(STDERR_FILENO, message, sizeof message - 1) ? signal : 1);
}

/* Both ranks send a window of small messages at once. */
static void hang(void) {
    enum { WINDOW = 64 };
    signal(SIGALRM, give_up);
    for (int bytes = 1; bytes <= 4096; bytes *= 8) {
        buffer out = buffer_filled(DEVICE, WINDOW * bytes, bytes + rank), in = buffer_new(DEVICE, WINDOW * bytes);
        MPI_Request requests[2 * WINDOW];
        for (int i = 0; i < WINDOW; i++)
            MPI_Irecv(in.at + i * bytes, bytes, MPI_BYTE, !rank, 0, WORLD, &requests[i]);
        for (int i = 0; i < WINDOW; i++)
            MPI_Isend(out.at + i * bytes, bytes, MPI_BYTE, !rank, 0, WORLD, &requests[WINDOW + i]);
        alarm(patience);
        MPI_Waitall(2 * WINDOW, requests, MPI_STATUSES_IGNORE);
        alarm(0);
        CHECK_PATTERN(in, bytes + !rank, WINDOW * bytes);
        buffer_free(out);
        buffer_free(in);
    }
}

/* The application's pinned buffers come first. Device buffers would bring the library's own to MPI. */
static void registration(void) {
    enum { BYTES = 780864 };
    for (enum kind kind = PINNED; kind <= DEVICE; kind++) {
        for (int round = 0; round < 4; round++)
            pass_along(kind, BYTES, round % 2, round);
        doing("nonblocking calls and a broadcast on %s memory", kind_name(kind));
        buffer out = buffer_filled(kind, BYTES, rank), in = buffer_new(kind, BYTES);
        MPI_Request requests[2];
        MPI_Irecv(in.at, BYTES, MPI_BYTE, !rank, 0, WORLD, &requests[0]);
        MPI_Isend(out.at, BYTES, MPI_BYTE, !rank, 0, WORLD, &requests[1]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        CHECK_PATTERN(in, !rank, BYTES);
        MPI_Bcast(out.at, BYTES, MPI_BYTE, 0, WORLD);
        CHECK_PATTERN(out, 0, BYTES);
        buffer_free(out);
        buffer_free(in);
    }
}

/* Scattered entries of a vector go to other scattered entries on the next rank, as in PETSc's VecScatter. */
static void scatter(void) {
    enum { ENTRIES = 20000, SPREAD = 16, BYTES = ENTRIES * SPREAD * sizeof(double) };
    static int from[ENTRIES], to[ENTRIES];
    uint64_t random = 1;
    for (int i = 0; i < ENTRIES; i++) {
        from[i] = i * SPREAD + random_below(&random, SPREAD);
        to[i] = i * SPREAD + random_below(&random, SPREAD);
    }
    MPI_Datatype gathered, scattered;
    MPI_Type_create_indexed_block(ENTRIES, 1, from, MPI_DOUBLE, &gathered);
    MPI_Type_create_indexed_block(ENTRIES, 1, to, MPI_DOUBLE, &scattered);
    MPI_Type_commit(&gathered);
    MPI_Type_commit(&scattered);
    int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
    buffer out = buffer_new(DEVICE, BYTES), in = buffer_new(DEVICE, BYTES);
    uint64_t *sent = host_new(BYTES), *want = host_new(BYTES);
    memset(want, BLANK, BYTES);
    for (int round = 0; round < 4; round++) {
        buffer_fill(out, round * ranks + rank);
        MPI_Sendrecv(out.at, 1, gathered, next, 0, in.at, 1, scattered, previous, 0, WORLD, MPI_STATUS_IGNORE);
        pattern(sent, BYTES, round * ranks + previous);
        for (int i = 0; i < ENTRIES; i++)
            want[to[i]] = sent[from[i]];
        CHECK_BUFFER(in, want, BYTES);
    }
    MPI_Type_free(&gathered);
    MPI_Type_free(&scattered);
}

int main(int argc, char **argv) {
    CHECK(argc > 1);
    setenv("TEST_PART", argv[1], 1);
    patience = argc > 2 ? atoi(argv[2]) : 0;
    test_start(MPI_THREAD_SINGLE);
    RUN(early_return);
    RUN(no_ipc);
    RUN(hang);
    RUN(registration);
    RUN(scatter);
    CHECK(*test_doing);
    return test_finish();
}
