/* A PMPI profiler. It must see each of the program's calls once, and none of the library's. */
#include <mpi.h>
#include <stdio.h>

static int sends, isends, irecvs, waits;

int MPI_Send(const void *at, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm) {
    sends++;
    return PMPI_Send(at, count, type, to, tag, comm);
}

int MPI_Isend(const void *at, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm, MPI_Request *request) {
    isends++;
    return PMPI_Isend(at, count, type, to, tag, comm, request);
}

int MPI_Irecv(void *at, int count, MPI_Datatype type, int from, int tag, MPI_Comm comm, MPI_Request *request) {
    irecvs++;
    return PMPI_Irecv(at, count, type, from, tag, comm, request);
}

int MPI_Wait(MPI_Request *request, MPI_Status *status) {
    waits++;
    return PMPI_Wait(request, status);
}

int MPI_Finalize(void) {
    printf("profile: Send %d, Isend %d, Irecv %d, Wait %d\n", sends, isends, irecvs, waits);
    return PMPI_Finalize();
}
