/* Ranks that compute briefly between messages, as programs do that are given turns on a card. At times
 * they wait for each other outside MPI, or poll, so a turn that lasted until the next wait would hang. */
#include <unistd.h>

#include "traffic.h"

enum { ROUNDS = 150, COMPUTE_US = 150 };

static void meet_outside_mpi(int round) {
    char name[32];
    snprintf(name, sizeof name, "met-%d-%d", round, rank);
    CHECK(!fclose(fopen(name, "w")));
    snprintf(name, sizeof name, "met-%d-%d", round, previous_rank());
    while (access(name, F_OK))
        usleep(100);
}

static void meet_by_polling(void) {
    MPI_Request request;
    MPI_Ibarrier(WORLD, &request);
    for (int met = 0; !met;)
        MPI_Test(&request, &met, MPI_STATUS_IGNORE);
}

int main(void) {
    test_start(MPI_THREAD_SINGLE);
    traffic t = traffic_new(DEVICE, DEVICE, 1);
    for (int round = 0; round < ROUNDS; round++) {
        usleep(COMPUTE_US);
        traffic_swap(&t, 1000);
        if (round % 3 == 1)
            meet_outside_mpi(round);
        if (round % 3 == 2)
            meet_by_polling();
    }
    traffic_free(t);
    return test_finish();
}
