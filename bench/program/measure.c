/* Timing and reporting. Rank 0 prints each event as a line of JSON after "@ ", flushed at once, so
 * whoever watches the job knows in which row it hung and keeps the rows before. */
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "bench.h"

enum { BATCHES = 5, WARM_UP_BATCHES = 3 };

/* Larger rows are checked in their first iteration and their last batch only. */
static const double CHECK_EVERY_BATCH_BYTES = 4 << 20;
/* A row that crawls gets fewer batches, and says so. */
static const double ROW_SECONDS = 0.6;

typedef struct {
    Row *row;
    long done;
    double seconds_each; /* of the latest batch */
    bool wrong;
} Trial;

void say(const char *format, ...) {
    if (job.rank != 0) return;
    va_list arguments;
    va_start(arguments, format);
    fputs("@ {", stdout);
    vprintf(format, arguments);
    puts("}");
    fflush(stdout);
    va_end(arguments);
}

static double over_ranks(double value, MPI_Op op) {
    double result;
    MPI_Allreduce(&value, &result, 1, MPI_DOUBLE, op, MPI_COMM_WORLD);
    return result;
}

/* The slowest rank's time counts. The data is read straight after the last call returns. */
static void batch(Trial *trial, long iterations, bool checked) {
    static unsigned generation;
    Row *row = trial->row;
    if (checked) buffers_renew(row, ++generation);
    say("\"event\": \"batch\", \"row\": \"%s\", \"operations\": %g", row->text, row->operations);
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    row->what->run(row, trial->done, iterations);
    double seconds = MPI_Wtime() - start;
    trial->done += iterations;
    if (checked && !buffers_right(row, generation, trial->done - 1)) trial->wrong = true;
    trial->seconds_each = over_ranks(seconds, MPI_MAX) / (double)iterations;
}

static long iterations_in(double seconds, const Trial *trial) {
    return (long)ceil(seconds / fmax(trial->seconds_each, 1e-8));
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void time_row(Row *row) {
    Trial trial = {.row = row};
    bool small = over_ranks((double)row->recv_bytes, MPI_MAX) <= CHECK_EVERY_BATCH_BYTES;
    batch(&trial, 1, true);
    double first_seconds = trial.seconds_each;
    batch(&trial, 1, false);
    /* The count grows in steps, since a few sends can return long before their data has moved. */
    for (long i = 0, most = 8; i < WARM_UP_BATCHES && trial.seconds_each < job.batch_seconds; i++, most *= 8) {
        long iterations = iterations_in(job.batch_seconds / 2, &trial);
        batch(&trial, iterations < most ? iterations : most, false);
        if (iterations <= most) break;
    }

    double microseconds[BATCHES], spent = 0;
    int batches = 0;
    for (bool last = false; !last;) {
        long iterations = iterations_in(job.batch_seconds, &trial);
        last = batches == BATCHES - 1 ||
               (iterations == 1 && spent + 2 * trial.seconds_each > ROW_SECONDS + BATCHES * job.batch_seconds);
        batch(&trial, iterations, small || last);
        spent += trial.seconds_each * (double)iterations;
        microseconds[batches++] = 1e6 * trial.seconds_each / row->operations;
    }
    qsort(microseconds, (size_t)batches, sizeof *microseconds, ascending);
    bool wrong = over_ranks(trial.wrong, MPI_MAX) > 0;
    say("\"event\": \"result\", \"row\": \"%s\", \"status\": \"%s\", \"us\": %.6g, \"low_us\": %.6g, "
        "\"high_us\": %.6g, \"first_us\": %.6g, \"batches\": %d, \"iterations\": %ld",
        row->text, wrong ? "wrong" : "ok", (microseconds[batches / 2] + microseconds[(batches - 1) / 2]) / 2,
        microseconds[0], microseconds[batches - 1], 1e6 * first_seconds, batches, trial.done);
}

void measure(Row *row) {
    bool opened = over_ranks(row->send != NULL, MPI_MIN) > 0;
    bool usable = opened && over_ranks(!row->what->open || row->what->open(row), MPI_MIN) > 0;
    if (usable) time_row(row);
    else say("\"event\": \"result\", \"row\": \"%s\", \"status\": \"unsupported\"", row->text);
    if (opened && row->what->close) row->what->close(row);
}

/* Memory is read from outside the library. The proportional set size counts every resident host page,
 * pinned or not, and splits shared pages among the ranks that map them. */

static double host_bytes_at_start, device_free_at_start;

static double host_bytes(void) {
    FILE *file = fopen("/proc/self/smaps_rollup", "r");
    if (!file) file = fopen("/proc/self/smaps", "r");
    if (!file) fail("cannot read", "/proc/self/smaps");
    double total = 0, kib;
    for (char line[256]; fgets(line, sizeof line, file);)
        if (sscanf(line, "Pss: %lf", &kib) == 1) total += 1024 * kib;
    fclose(file);
    return total;
}

static double device_free(void) { return job.cuda ? (double)driver_free_bytes() : 0; }

void held_start(void) {
    MPI_Barrier(MPI_COMM_WORLD);
    host_bytes_at_start = host_bytes();
    device_free_at_start = device_free();
    MPI_Barrier(MPI_COMM_WORLD);
}

/* Assumes that the ranks share one GPU, whose free memory falls by what all of them hold. */
void held_report(const Row *row) {
    usleep((useconds_t)(1000 * row->bytes));
    MPI_Barrier(MPI_COMM_WORLD);
    double resident = host_bytes(), device = device_free_at_start - device_free();
    double host = over_ranks(resident - host_bytes_at_start, MPI_MAX);
    resident = over_ranks(resident, MPI_SUM) / job.ranks;
    say("\"event\": \"result\", \"row\": \"%s\", \"status\": \"ok\", \"host_mib\": %.2f, "
        "\"device_mib\": %.2f, \"resident_mib\": %.2f",
        row->text, host / (1 << 20), device / job.ranks / (1 << 20), resident / (1 << 20));
}
