/* PETSc solves a Poisson problem whose answer is known, then scatters the solution to far places on
 * other ranks. With -dm_vec_type cuda -dm_mat_type aijcusparse, both hand device memory to MPI. */
#include <petscdmda.h>
#include <petscksp.h>

enum { SIDE = 40, SCATTER_STEP = 7919 /* a prime, so the scatter is a permutation */ };

static PetscErrorCode laplacian(DM grid, Mat matrix) {
    DMDALocalInfo mine;
    PetscFunctionBeginUser;
    PetscCall(DMDAGetLocalInfo(grid, &mine));
    for (PetscInt k = mine.zs; k < mine.zs + mine.zm; k++)
        for (PetscInt j = mine.ys; j < mine.ys + mine.ym; j++)
            for (PetscInt i = mine.xs; i < mine.xs + mine.xm; i++) {
                MatStencil at[] = {{k, j, i, 0},     {k, j, i - 1, 0}, {k, j, i + 1, 0}, {k, j - 1, i, 0},
                                   {k, j + 1, i, 0}, {k - 1, j, i, 0}, {k + 1, j, i, 0}};
                PetscScalar weights[] = {6.1, -1, -1, -1, -1, -1, -1};
                PetscCall(MatSetValuesStencil(matrix, 1, at, 7, at, weights, INSERT_VALUES));
            }
    PetscCall(MatAssemblyBegin(matrix, MAT_FINAL_ASSEMBLY));
    PetscCall(MatAssemblyEnd(matrix, MAT_FINAL_ASSEMBLY));
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscInt scattered(PetscInt index) { return index * SCATTER_STEP % (SIDE * SIDE * SIDE); }

/* Entry i gets sin(i), or the sine of the place that the scatter fetches it from. */
static PetscErrorCode fill(Vec vector, PetscBool after_scatter) {
    PetscInt low, high;
    PetscScalar *entries;
    PetscFunctionBeginUser;
    PetscCall(VecGetOwnershipRange(vector, &low, &high));
    PetscCall(VecGetArrayWrite(vector, &entries));
    for (PetscInt i = low; i < high; i++) entries[i - low] = PetscSinReal(after_scatter ? scattered(i) : i);
    PetscCall(VecRestoreArrayWrite(vector, &entries));
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode scatter(Vec from, Vec to) {
    PetscInt low, high, *places;
    IS sources;
    VecScatter plan;
    PetscFunctionBeginUser;
    PetscCall(VecGetOwnershipRange(to, &low, &high));
    PetscCall(PetscMalloc1(high - low, &places));
    for (PetscInt i = low; i < high; i++) places[i - low] = scattered(i);
    PetscCall(ISCreateGeneral(PETSC_COMM_WORLD, high - low, places, PETSC_OWN_POINTER, &sources));
    PetscCall(VecScatterCreate(from, sources, to, NULL, &plan));
    PetscCall(VecScatterBegin(plan, from, to, INSERT_VALUES, SCATTER_FORWARD));
    PetscCall(VecScatterEnd(plan, from, to, INSERT_VALUES, SCATTER_FORWARD));
    PetscCall(VecScatterDestroy(&plan));
    PetscCall(ISDestroy(&sources));
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode solve(DM grid, Vec answer, Vec load, Vec solution) {
    Mat matrix;
    KSP solver;
    PC preconditioner;
    PetscFunctionBeginUser;
    PetscCall(DMCreateMatrix(grid, &matrix));
    PetscCall(laplacian(grid, matrix));
    PetscCall(MatMult(matrix, answer, load));
    PetscCall(KSPCreate(PETSC_COMM_WORLD, &solver));
    PetscCall(KSPSetOperators(solver, matrix, matrix));
    PetscCall(KSPSetType(solver, KSPCG));
    PetscCall(KSPGetPC(solver, &preconditioner));
    PetscCall(PCSetType(preconditioner, PCJACOBI));
    PetscCall(KSPSetTolerances(solver, 1e-12, 0, 1e5, 1000));
    PetscCall(KSPSolve(solver, load, solution));
    PetscCall(KSPDestroy(&solver));
    PetscCall(MatDestroy(&matrix));
    PetscFunctionReturn(PETSC_SUCCESS);
}

int main(int argc, char **argv) {
    DM grid;
    Vec answer, work, solution;
    PetscReal error;
    PetscCall(PetscInitialize(&argc, &argv, NULL, NULL));
    PetscCall(DMDACreate3d(PETSC_COMM_WORLD, DM_BOUNDARY_PERIODIC, DM_BOUNDARY_PERIODIC, DM_BOUNDARY_PERIODIC,
                           DMDA_STENCIL_STAR, SIDE, SIDE, SIDE, PETSC_DECIDE, PETSC_DECIDE, PETSC_DECIDE, 1, 1,
                           NULL, NULL, NULL, &grid));
    PetscCall(DMSetFromOptions(grid));
    PetscCall(DMSetUp(grid));
    PetscCall(DMCreateGlobalVector(grid, &answer));
    PetscCall(VecDuplicate(answer, &work));
    PetscCall(VecDuplicate(answer, &solution));

    PetscCall(fill(answer, PETSC_FALSE));
    PetscCall(solve(grid, answer, work, solution));
    PetscCall(scatter(solution, work));
    PetscCall(fill(answer, PETSC_TRUE));
    PetscCall(VecAXPY(work, -1, answer));
    PetscCall(VecNorm(work, NORM_INFINITY, &error));
    PetscCall(PetscPrintf(PETSC_COMM_WORLD, "largest error %g\nPETSc: %s\n", (double)error,
                          error < 1e-8 ? "ok" : "wrong"));

    PetscCall(VecDestroy(&answer));
    PetscCall(VecDestroy(&work));
    PetscCall(VecDestroy(&solution));
    PetscCall(DMDestroy(&grid));
    PetscCall(PetscFinalize());
    return !(error < 1e-8);
}
