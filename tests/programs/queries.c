/* Asks whether MPI takes device memory, as applications do:  queries yes|no */
#include "test.h"

enum { GPU_CUDA, GPU_ZE, GPU_HIP };

int main(int argc, char **argv) {
    int (*query_cuda)(void) = dlsym(RTLD_DEFAULT, "MPIX_Query_cuda_support");
    int (*query_gpu)(int, int *) = dlsym(RTLD_DEFAULT, "MPIX_GPU_query_support");
    CHECK(argc == 2 && query_cuda && query_gpu);
    int want = !strcmp(argv[1], "yes"), answer = -1;
    if (want) {
        doing("before MPI_Init, as GROMACS asks");
        CHECK_EQ(query_cuda(), 1);
    }
    test_start(MPI_THREAD_SINGLE);
    CHECK_EQ(query_cuda(), want);
    CHECK_EQ(query_gpu(GPU_CUDA, &answer), MPI_SUCCESS);
    CHECK_EQ(answer, want);
    for (int other = GPU_ZE; other <= GPU_HIP; other++) {
        answer = -1;
        CHECK_EQ(query_gpu(other, &answer), MPI_SUCCESS);
        CHECK_EQ(answer, 0);
    }
    return test_finish();
}
