/* A halo exchange on device memory, as any CUDA-aware MPI program would write it.
 *
 * The ranks hold strips of one periodic grid, which drifts down by a row in each step. At the end every
 * cell is checked. `halo --gpu` only prints the name of the GPU. */
#include "../tests/programs/driver.h"
#include <mpi.h>
#include <string.h>

enum { ROWS = 64, COLUMNS = 4096, STEPS = 100, ROW_BYTES = COLUMNS * sizeof(double) };

static double strip[ROWS][COLUMNS];

static double cell(int row, int column, int all_rows) {
    return (double)((row % all_rows + all_rows) % all_rows) * COLUMNS + column;
}

/* Row 0 and row ROWS + 1 are the halo. */
static void *row(CUdeviceptr grid, int index) { return (char *)grid + index * ROW_BYTES; }

static void exchange_halo(CUdeviceptr grid, int above, int below) {
    MPI_Request requests[4];
    MPI_Status statuses[4];
    MPI_Irecv(row(grid, 0), COLUMNS, MPI_DOUBLE, above, 0, MPI_COMM_WORLD, &requests[0]);
    MPI_Irecv(row(grid, ROWS + 1), COLUMNS, MPI_DOUBLE, below, 1, MPI_COMM_WORLD, &requests[1]);
    MPI_Isend(row(grid, ROWS), COLUMNS, MPI_DOUBLE, below, 0, MPI_COMM_WORLD, &requests[2]);
    MPI_Isend(row(grid, 1), COLUMNS, MPI_DOUBLE, above, 1, MPI_COMM_WORLD, &requests[3]);
    MPI_Waitall(4, requests, statuses);
}

int main(int argc, char **argv) {
    int rank, ranks, wrong = 0;
    CUdevice device;
    CUcontext context;
    CUdeviceptr grids[2];
    CU(cuInit, 0);
    CU(cuDeviceGet, &device, 0);
    if (argc > 1 && !strcmp(argv[1], "--gpu")) {
        char name[256];
        CU(cuDeviceGetName, name, sizeof name, device);
        puts(name);
        return 0;
    }
    CU(cuDevicePrimaryCtxRetain, &context, device);
    CU(cuCtxSetCurrent, context);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);

    for (int r = 0; r < ROWS; r++)
        for (int c = 0; c < COLUMNS; c++)
            strip[r][c] = cell(rank * ROWS + r, c, ranks * ROWS);
    for (int i = 0; i < 2; i++)
        CU(cuMemAlloc_v2, &grids[i], (ROWS + 2) * ROW_BYTES);
    CU(cuMemcpyHtoD_v2, grids[0] + ROW_BYTES, strip, sizeof strip);

    for (int step = 0; step < STEPS; step++) {
        CU(cuCtxSynchronize);
        exchange_halo(grids[step % 2], (rank + ranks - 1) % ranks, (rank + 1) % ranks);
        CU(cuMemcpyDtoDAsync_v2, grids[1 - step % 2] + ROW_BYTES, grids[step % 2], sizeof strip, NULL);
    }

    CU(cuMemcpyDtoH_v2, strip, grids[STEPS % 2] + ROW_BYTES, sizeof strip);
    for (int r = 0; r < ROWS; r++)
        for (int c = 0; c < COLUMNS; c++)
            wrong += strip[r][c] != cell(rank * ROWS + r - STEPS, c, ranks * ROWS);
    printf("rank %d: %d halo exchanges on device memory, %d cells checked, %d wrong\n", rank, STEPS, ROWS * COLUMNS, wrong);
    MPI_Finalize();
    return wrong != 0;
}
