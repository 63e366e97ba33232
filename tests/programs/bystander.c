/* Prints what a preloaded library could have changed in a process. With -DWITH_MPI, after host traffic. */
#ifdef WITH_MPI
#include "test.h"
#else
#include "check.h"
#endif
#include <dirent.h>
#include <link.h>

static int print_object(struct dl_phdr_info *object, size_t size, void *unused) {
    (void)size, (void)unused;
    if (!strstr(object->dlpi_name, "libmpistage.so"))
        printf("object %s\n", object->dlpi_name);
    return 0;
}

static void describe_process(void) {
    char line[256];
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status))
        if (!strncmp(line, "Threads", 7) || !strncmp(line, "SigCgt", 6) || !strncmp(line, "SigIgn", 6))
            fputs(line, stdout);
    fclose(status);
    dl_iterate_phdr(print_object, NULL);
}

int main(void) {
#ifdef WITH_MPI
    test_start(MPI_THREAD_SINGLE);
    buffer both = buffer_filled(HOST, 100000, rank);
    MPI_Sendrecv_replace(both.at, both.bytes, MPI_BYTE, rank ^ 1, 0, rank ^ 1, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK_PATTERN(both, rank ^ 1, both.bytes);
    if (rank == 0)
        describe_process();
    MPI_Finalize();
#else
    describe_process();
    int descriptors = 0;
    for (DIR *folder = opendir("/proc/self/fd"); readdir(folder);)
        descriptors++;
    printf("descriptors %d\n", descriptors);
#endif
    return 0;
}
