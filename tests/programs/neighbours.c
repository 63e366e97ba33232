/* One of two jobs that run side by side, with the same ranks and tags and other data.  neighbours FOLDER 0|1 */
#include "traffic.h"
#include <fcntl.h>

/* Waits until the other job has come as far. */
static void meet(const char *folder, int job, int step) {
    char mine[4096], theirs[4096];
    snprintf(mine, sizeof mine, "%s/%d-%d", folder, job, step);
    snprintf(theirs, sizeof theirs, "%s/%d-%d", folder, !job, step);
    doing("waiting for %s", theirs);
    MPI_Barrier(WORLD);
    CHECK(!close(creat(mine, 0600)));
    for (int waited = 0; access(theirs, F_OK); waited++) {
        CHECK(waited < 60000);
        usleep(1000);
    }
}

int main(int argc, char **argv) {
    test_start(MPI_THREAD_SINGLE);
    CHECK(argc == 3);
    int job = atoi(argv[2]);
    traffic t = traffic_new(DEVICE, DEVICE, job);
    for (int step = 0; step < 3; step++) {
        meet(argv[1], job, step);
        traffic_all(&t);
    }
    meet(argv[1], job, 3);
    return test_finish();
}
