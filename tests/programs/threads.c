/* MPI_THREAD_MULTIPLE, from threads that have no CUDA context. Two ranks. */
#include "p2p.h"

enum { THREADS = 4, ROUNDS = 40, LONGEST = 40000 };

static MPI_Comm comms[THREADS];

static void in_threads(void *(*body)(void *)) {
    pthread_t threads[THREADS];
    for (intptr_t i = 0; i < THREADS; i++)
        CHECK(!pthread_create(&threads[i], NULL, body, (void *)i));
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

/* Different for every message, so that a size names its message. */
static int size_of(int thread, int round) { return 1 + thread + THREADS * round + (round % 5 ? 0 : 30000); }

static void *exchange(void *argument) {
    int thread = (intptr_t)argument;
    buffer out = buffer_new(DEVICE + thread % 3, LONGEST), in = buffer_new(thread ? DEVICE : HOST, LONGEST);
    for (int round = 0; round < ROUNDS; round++) {
        doing("thread %d, round %d", thread, round);
        MPI_Comm comm = round % 2 ? comms[thread] : WORLD;
        int bytes = round % 7 == 3 ? 0 : size_of(thread, round), tag = round % 2 ? 0 : thread;
        MPI_Status status;
        buffer_fill(out, bytes + rank);
        buffer_clear(in);
        MPI_Sendrecv(out.at, bytes, MPI_BYTE, PEER, tag, in.at, LONGEST, MPI_BYTE, PEER, tag, comm, &status);
        CHECK_STATUS(status, PEER, tag, bytes);
        CHECK_PATTERN(in, bytes + PEER, bytes);
    }
    if (!host_only()) {
        CUcontext current;
        CU(cuCtxGetCurrent, &current);
        CHECK(!current);
    }
    buffer_free(out);
    buffer_free(in);
    return NULL;
}

static void own_tags_and_communicators(void) {
    for (int i = 0; i < THREADS; i++)
        MPI_Comm_dup(WORLD, &comms[i]);
    in_threads(exchange);
    for (int i = 0; i < THREADS; i++)
        MPI_Comm_free(&comms[i]);
}

static int times_seen[LONGEST];

/* All threads use one tag, so any of them may get any message. */
static void *compete(void *argument) {
    int thread = (intptr_t)argument;
    buffer out = buffer_new(DEVICE, LONGEST), in = buffer_new(DEVICE, LONGEST);
    for (int round = 0; round < ROUNDS; round++) {
        doing("thread %d, round %d", thread, round);
        int bytes = round % 7 == 3 ? 0 : size_of(thread, round);
        MPI_Request request;
        MPI_Message message;
        MPI_Status status;
        buffer_fill(out, bytes);
        buffer_clear(in);
        MPI_Isend(out.at, bytes, MPI_BYTE, PEER, 0, WORLD, &request);
        if (round % 2) {
            MPI_Mprobe(MPI_ANY_SOURCE, 0, WORLD, &message, &status);
            MPI_Mrecv(in.at, count_of(&status, MPI_BYTE), MPI_BYTE, &message, &status);
        } else {
            MPI_Recv(in.at, LONGEST, MPI_BYTE, PEER, MPI_ANY_TAG, WORLD, &status);
        }
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        int got = count_of(&status, MPI_BYTE);
        CHECK_PATTERN(in, got, got);
        __atomic_add_fetch(&times_seen[got], 1, __ATOMIC_RELAXED);
    }
    buffer_free(out);
    buffer_free(in);
    return NULL;
}

static void one_shared_tag(void) {
    in_threads(compete);
    for (int thread = 0; thread < THREADS; thread++)
        for (int round = 0; round < ROUNDS; round++)
            CHECK_EQ(times_seen[size_of(thread, round)], round % 7 != 3);
}

static MPI_Request handed_over[THREADS];
static buffer handed_buffers[THREADS];

/* Each thread blocks on a receive that the main thread posted, until the thread before it has run. */
static void *relay(void *argument) {
    int thread = THREADS - 1 - (intptr_t)argument;
    if (thread == 0)
        send_pattern(DEVICE, LONGEST, 0, PEER, 0, WORLD);
    MPI_Wait(&handed_over[thread], MPI_STATUS_IGNORE);
    CHECK_PATTERN(handed_buffers[thread], thread, LONGEST);
    buffer_free(handed_buffers[thread]);
    if (thread + 1 < THREADS)
        send_pattern(DEVICE, LONGEST, thread + 1, PEER, thread + 1, WORLD);
    return NULL;
}

static void a_blocked_thread_blocks_no_other(void) {
    for (int i = 0; i < THREADS; i++) {
        handed_buffers[i] = buffer_new(DEVICE, LONGEST);
        MPI_Irecv(handed_buffers[i].at, LONGEST, MPI_BYTE, PEER, i, WORLD, &handed_over[i]);
    }
    in_threads(relay);
}

int main(void) {
    test_start(MPI_THREAD_MULTIPLE);
    warm_up();
    RUN(own_tags_and_communicators);
    RUN(one_shared_tag);
    RUN(a_blocked_thread_blocks_no_other);
    return test_finish();
}
