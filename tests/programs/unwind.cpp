// A C++ error handler throws, and the exception passes through the library.
#define OMPI_SKIP_MPICXX
#include <cstdio>
#include <mpi.h>

static void raise(MPI_Comm *, int *code, ...) { throw *code; }

int main() {
    int rank, caught = 0;
    MPI_Errhandler handler;
    MPI_Init(nullptr, nullptr);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_create_errhandler(raise, &handler);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
    for (int source = 100; source < 103; source++) {
        try {
            MPI_Recv(&source, 1, MPI_INT, source, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        } catch (int code) {
            caught += code == MPI_ERR_RANK;
        }
    }
    MPI_Finalize();
    std::printf("%s rank %d\n", caught == 3 ? "PASS" : "FAIL", rank);
}
