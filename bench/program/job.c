/* The command line, and the life of one benchmark job. */
#include <getopt.h>
#include <malloc.h>
#include <stdlib.h>
#include <time.h>

#include "bench.h"

#define USAGE "mpibench [--by-hand] [--no-cuda] [--threads] [--batch-ms MS] [--kernels PTX] CASE:BYTES[:OPTION,...]..."

Job job = {.cuda = true, .batch_seconds = 0.01, .kernels = "kernels.ptx"};

static void read_options(int argc, char **argv) {
    static const struct option options[] = {
        {"by-hand", no_argument, NULL, 'h'},        {"no-cuda", no_argument, NULL, 'n'},
        {"threads", no_argument, NULL, 't'},        {"batch-ms", required_argument, NULL, 'b'},
        {"kernels", required_argument, NULL, 'k'}, {0}};
    for (int letter; (letter = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        switch (letter) {
        case 'h': job.by_hand = true; break;
        case 'n': job.cuda = false; break;
        case 't': job.threads = true; break;
        case 'b': job.batch_seconds = atof(optarg) / 1000; break;
        case 'k': job.kernels = optarg; break;
        default: fail("usage", USAGE);
        }
    }
    if (optind == argc || !(job.batch_seconds > 0)) fail("usage", USAGE);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* Returns the seconds that MPI_Init took in the rank that entered it last, and so waited for no other. */
static double start_mpi(void) {
    int level;
    double start = now();
    MPI_Init_thread(NULL, NULL, job.threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &level);
    double mine = now() - start, shortest;
    MPI_Comm_rank(MPI_COMM_WORLD, &job.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &job.ranks);
    MPI_Allreduce(&mine, &shortest, 1, MPI_DOUBLE, MPI_MIN, MPI_COMM_WORLD);
    return shortest;
}

int bench_run(int argc, char **argv, RallyLoop *rally) {
    /* MPI's collectives allocate in each call. Whether that faults pages in must not depend on the rows before. */
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, 1 << 30);
    job.rally = rally;
    read_options(argc, argv);
    if (job.cuda) driver_open();
    double init_seconds = start_mpi();

    int count = argc - optind;
    Row *rows = allocate((size_t)count, sizeof *rows);
    for (int i = 0; i < count; i++) row_parse(&rows[i], argv[optind + i]);
    buffers_create(rows, count);
    held_start();
    say("\"event\": \"ready\", \"init_us\": %.0f, \"mps\": %d", 1e6 * init_seconds,
        job.cuda ? driver_under_mps() : -1);

    for (Row *row = rows; row < rows + count; row++) {
        if (row->what->run) measure(row);
        else held_report(row);
        free(row->pieces);
    }
    free(rows);
    MPI_Finalize();
    return 0;
}
