/* Mixed messages from four threads, with memory and descriptors watched:  soak MESSAGES. Two ranks. */
#include "p2p.h"
#include <dirent.h>
#include <malloc.h>

enum { THREADS = 4, WINDOW = 8, LONGEST = 1 << 18, PHASES = 10, SETTLING_PHASES = 5 };

/* What MPI's own free lists and the library's pools may still gain once they have settled. */
static const size_t HEAP_SLACK = 1 * MiB, RESIDENT_SLACK = 16 * MiB;
static const int MAPPINGS_SLACK = 128, DESCRIPTORS_SLACK = 4;

typedef struct {
    size_t heap, resident;
    int descriptors, mappings;
} usage;

static int windows_per_phase;
static MPI_Comm comms[THREADS];
static pthread_barrier_t phase_edge;

static usage measure(void) {
    struct mallinfo2 heap = mallinfo2();
    usage now = {.heap = heap.uordblks + heap.hblkhd};
    FILE *file = fopen("/proc/self/statm", "r");
    CHECK(fscanf(file, "%*d %zu", &now.resident) == 1);
    now.resident *= getpagesize();
    CHECK(freopen("/proc/self/maps", "r", file));
    for (int c; (c = getc(file)) != EOF;)
        now.mappings += c == '\n';
    fclose(file);
    DIR *folder = opendir("/proc/self/fd");
    while (readdir(folder))
        now.descriptors++;
    closedir(folder);
    return now;
}

static buffer front(buffer slot, int bytes) {
    slot.bytes = bytes;
    buffer_clear(slot);
    return slot;
}

/* `shared` gives the same numbers on both ranks. Tags keep changing, so that state kept per tag would grow. */
static void exchange_window(MPI_Comm comm, const buffer *slots, uint64_t *shared, uint64_t *own) {
    buffer in[WINDOW];
    MPI_Request requests[2 * WINDOW];
    MPI_Status statuses[2 * WINDOW];
    int tag = random_below(shared, 32768), done[2 * WINDOW];
    uint64_t seed = random_next(shared);
    for (int i = 0; i < WINDOW; i++) {
        int longest = random_below(shared, 64) ? 2 << random_below(shared, 13) : LONGEST;
        int bytes = random_below(shared, 16) ? random_below(shared, longest) : 0;
        in[i] = front(slots[i], bytes);
        MPI_Irecv(in[i].at, bytes, MPI_BYTE, random_below(own, 4) ? PEER : MPI_ANY_SOURCE,
                  random_below(own, 4) ? tag : MPI_ANY_TAG, comm, &requests[i]);
    }
    enum form form = NONBLOCKING + random_below(own, 2);
    for (int i = 0; i < WINDOW; i++) {
        buffer out = slots[WINDOW + i];
        out.bytes = in[i].bytes;
        buffer_fill(out, seed + 2 * i + rank);
        requests[WINDOW + i] = send_as(random_below(own, BUFFERED), form, out.at, out.bytes, PEER, tag, comm);
    }
    if (form == PERSISTENT)
        for (int i = 0; i < WINDOW; i++)
            MPI_Start(&requests[WINDOW + i]);
    complete_some(random_below(own, 2) ? WAITALL : TESTALL, 2 * WINDOW, requests, done, statuses);
    for (int i = 0; i < WINDOW; i++) {
        CHECK_STATUS(statuses[i], PEER, tag, in[i].bytes);
        CHECK_PATTERN(in[i], seed + 2 * i + PEER, in[i].bytes);
        if (form == PERSISTENT)
            MPI_Request_free(&requests[WINDOW + i]);
    }
}

static void *work(void *argument) {
    int thread = (intptr_t)argument;
    uint64_t shared = thread, own = 100 * (1 + rank) + thread;
    buffer slots[2 * WINDOW];
    for (int i = 0; i < 2 * WINDOW; i++)
        slots[i] = buffer_new(random_below(&own, 2) ? DEVICE : random_below(&own, KINDS), LONGEST);
    for (int phase = 0; phase < PHASES; phase++) {
        MPI_Comm comm = MPI_COMM_NULL;
        for (int window = 0; window < windows_per_phase; window++) {
            doing("thread %d, phase %d, window %d", thread, phase, window);
            if (window % 50 == 0) {
                if (window)
                    MPI_Comm_free(&comm);
                MPI_Comm_dup(comms[thread], &comm);
            }
            exchange_window(comm, slots, &shared, &own);
        }
        MPI_Comm_free(&comm);
        pthread_barrier_wait(&phase_edge);
        pthread_barrier_wait(&phase_edge);
    }
    for (int i = 0; i < 2 * WINDOW; i++)
        buffer_free(slots[i]);
    return NULL;
}

int main(int argc, char **argv) {
    test_start(MPI_THREAD_MULTIPLE);
    CHECK(argc == 2);
    const int per_round = 2 * THREADS * WINDOW;
    pthread_t threads[THREADS];
    usage settled = {0}, now = {0};
    windows_per_phase = (atoi(argv[1]) + PHASES * per_round - 1) / (PHASES * per_round);
    warm_up();
    pthread_barrier_init(&phase_edge, NULL, THREADS + 1);
    for (intptr_t i = 0; i < THREADS; i++) {
        MPI_Comm_dup(WORLD, &comms[i]);
        CHECK(!pthread_create(&threads[i], NULL, work, (void *)i));
    }
    for (int phase = 1; phase <= PHASES; phase++) {
        pthread_barrier_wait(&phase_edge);
        MPI_Barrier(WORLD);
        now = measure();
        if (phase == SETTLING_PHASES)
            settled = now;
        if (rank == 0)
            printf("%8d messages: heap %zu KiB, resident %zu KiB, %d mappings, %d descriptors\n",
                   phase * windows_per_phase * per_round, now.heap / KiB, now.resident / KiB, now.mappings, now.descriptors);
        fflush(stdout);
        MPI_Barrier(WORLD);
        pthread_barrier_wait(&phase_edge);
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        MPI_Comm_free(&comms[i]);
    }
    doing("growth in the second half");
    CHECK(now.heap <= settled.heap + HEAP_SLACK);
    CHECK(now.resident <= settled.resident + RESIDENT_SLACK);
    CHECK(now.mappings <= settled.mappings + MAPPINGS_SLACK);
    CHECK(now.descriptors <= settled.descriptors + DESCRIPTORS_SLACK);
    return test_finish();
}
