/* A program that never calls MPI_Init, with two sessions that overlap. Two ranks. */
#include "p2p.h"

static MPI_Comm open_world(MPI_Session *session, const char *label) {
    MPI_Group group;
    MPI_Comm comm;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, session);
    MPI_Group_from_session_pset(*session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, label, MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Group_free(&group);
    MPI_Comm_rank(comm, &rank);
    return comm;
}

static void exchange(MPI_Comm comm) {
    for (int i = 0; i < 8; i++)
        (rank == i % 2 ? send_pattern : receive_pattern)(DEVICE, both_protocols[i / 2 % 2], i, PEER, 0, comm);
}

int main(void) {
    MPI_Session sessions[2];
    MPI_Comm first = open_world(&sessions[0], "first");
    doing("one session");
    exchange(first);
    MPI_Comm second = open_world(&sessions[1], "second");
    doing("two sessions");
    exchange(second);
    exchange(first);
    MPI_Comm_free(&second);
    MPI_Session_finalize(&sessions[1]);
    doing("after the end of the second");
    exchange(first);
    MPI_Comm_free(&first);
    MPI_Session_finalize(&sessions[0]);
    return test_passed();
}
