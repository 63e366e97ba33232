/* Two jobs whose ranks have the same numbers, joined by a spawn, a merge and a port. Two ranks. */
#include "p2p.h"

static int is_child;

/* The same source and tag are in use inside each job, so a mix-up of the jobs shows as wrong data. */
static void exchange(MPI_Comm comm, int peer) {
    for (int i = 0; i < 8; i++) {
        int bytes = both_protocols[i / 2 % 2];
        (is_child == i % 2 ? send_pattern : receive_pattern)(DEVICE, bytes, i, peer, 0, comm);
        (rank == i % 2 ? send_pattern : receive_pattern)(DEVICE, bytes, 100 + is_child, PEER, 0, WORLD);
    }
}

/* Children get the launcher's environment, so the parent's settings are passed by hand. */
static MPI_Comm spawn_copies(char *program) {
    char *words[64];
    int count = 0;
    MPI_Comm children;
    for (char **entry = environ; *entry; entry++)
        if (!strncmp(*entry, "LD_", 3) || !strncmp(*entry, "MPISTAGE_", 9) || !strncmp(*entry, "TEST_", 5) ||
            !strncmp(*entry, "HOME=", 5))
            words[count++] = *entry;
    words[count++] = program;
    words[count] = NULL;
    MPI_Comm_spawn("env", words, ranks, MPI_INFO_NULL, 0, WORLD, &children, MPI_ERRCODES_IGNORE);
    return children;
}

int main(int argc, char **argv) {
    MPI_Comm others, merged, connected;
    char port[MPI_MAX_PORT_NAME] = "";
    CHECK(argc == 1);
    test_start(MPI_THREAD_SINGLE);
    MPI_Comm_get_parent(&others);
    is_child = others != MPI_COMM_NULL;
    if (!is_child)
        others = spawn_copies(argv[0]);
    warm_up();
    doing("spawned");
    exchange(others, rank);

    doing("merged");
    MPI_Intercomm_merge(others, is_child, &merged);
    exchange(merged, is_child ? rank : ranks + rank);

    doing("connected");
    if (!is_child && rank == 0)
        MPI_Open_port(MPI_INFO_NULL, port);
    MPI_Bcast(port, sizeof port, MPI_CHAR, 0, merged);
    (is_child ? MPI_Comm_connect : MPI_Comm_accept)(port, MPI_INFO_NULL, 0, WORLD, &connected);
    exchange(connected, PEER);
    if (!is_child && rank == 0)
        MPI_Close_port(port);
    MPI_Barrier(merged);
    MPI_Comm_free(&merged);
    MPI_Comm_disconnect(&connected);
    MPI_Comm_disconnect(&others);
    return test_finish();
}
