/* What every MPI test program includes. */
#ifndef TEST_H
#define TEST_H

#include "buffer.h"
#include <mpi.h>

#define WORLD MPI_COMM_WORLD

static inline int error_class(int code) {
    int class = MPI_SUCCESS;
    if (code != MPI_SUCCESS)
        MPI_Error_class(code, &class);
    return class;
}

static inline int mpi_is(const char *name) {
    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    MPI_Get_library_version(version, &(int){0});
    return strstr(version, name) != NULL;
}

/* For communicators that return their errors; by default MPI aborts by itself. */
#define CHECK_ERROR(call, class) CHECK_EQ(error_class(call), class)

static inline int count_of(const MPI_Status *status, MPI_Datatype type) {
    int count;
    MPI_Get_count(status, type, &count);
    return count;
}

#define CHECK_STATUS(status, source, tag, bytes)                                                   \
    do {                                                                                           \
        CHECK_EQ((status).MPI_SOURCE, source);                                                     \
        CHECK_EQ((status).MPI_TAG, tag);                                                           \
        CHECK_EQ(count_of(&(status), MPI_BYTE), bytes);                                            \
    } while (0)

/* Initialises MPI at this thread level, and sets `rank` and `ranks`. Some CUDA-aware MPIs abort
 * without a context: TEST_CUDA_FIRST=1 makes one, on the first GPU. */
static inline void test_start(int thread_level) {
    int provided;
    if (getenv("TEST_CUDA_FIRST"))
        gpu_start();
    MPI_Init_thread(NULL, NULL, thread_level, &provided);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    CHECK(provided >= thread_level);
}

/* The harness wants this line from every rank: a rank that exits early must not pass. */
static inline int test_passed(void) {
    printf("PASS rank %d\n", rank);
    fflush(stdout);
    return 0;
}

static inline int test_finish(void) {
    doing("MPI_Finalize");
    MPI_Finalize();
    return test_passed();
}

/* Runs `part` unless TEST_PART names another one. */
#define RUN(part)                                                                                  \
    do {                                                                                           \
        if (!getenv("TEST_PART") || !strcmp(getenv("TEST_PART"), #part)) {                         \
            doing(#part);                                                                          \
            part();                                                                                \
            MPI_Barrier(WORLD);                                                                    \
        }                                                                                          \
    } while (0)

#endif
