/* Checked traffic on a machine that fails or is short of something.
 *
 *   survive [only-on=RANK] [descriptors=SPARE] [gpu-free=BYTES] [own-gpu]
 *
 * only-on keeps injected failures to one rank. An MPI error ends the job with a line that says so. */
#include "traffic.h"
#include <sys/resource.h>

static char **options;

static long option(const char *name) {
    for (char **word = options; *word; word++)
        if (!strncmp(*word, name, strlen(name)))
            return atol(*word + strlen(name));
    return -1;
}

static void on_error(MPI_Comm *comm, int *code, ...) {
    (void)comm;
    fprintf(stderr, "rank %d got MPI error class %d in '%s'\n", rank, error_class(*code), test_doing);
    /* A peer that was given wrong bytes must have time to say so. */
    usleep(100 * 1000);
    _exit(3);
}

static void use_up_descriptors(int spare) {
    struct rlimit limit = {256, 256};
    CHECK(!setrlimit(RLIMIT_NOFILE, &limit));
    int taken[256], count = 0;
    while ((taken[count] = dup(STDERR_FILENO)) >= 0)
        count++;
    while (spare--)
        close(taken[--count]);
}

static void fill_gpu(size_t leave) {
    size_t free_bytes, total;
    CUdeviceptr rest;
    CU(cuMemGetInfo_v2, &free_bytes, &total);
    CHECK(free_bytes > leave);
    CU(cuMemAlloc_v2, &rest, free_bytes - leave);
}

int main(int argc, char **argv) {
    options = argv + (argc > 0);
    const char *launched_as = getenv("OMPI_COMM_WORLD_RANK") ?: getenv("PMI_RANK");
    if (option("only-on=") >= 0 && option("only-on=") != atoi(launched_as)) {
        unsetenv("CUDA_SIM_FAIL");
        unsetenv("SYSTEM_FAIL");
    }
    if (option("own-gpu") >= 0)
        setenv("CUDA_VISIBLE_DEVICES", launched_as, 1);
    test_start(MPI_THREAD_SINGLE);
    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(on_error, &handler);
    MPI_Comm_set_errhandler(WORLD, handler);
    MPI_Errhandler_free(&handler);

    /* After a reset the library sets everything up again, so even that has a later use. */
    for (int life = 0; life < 2; life++) {
        traffic devices = traffic_new(DEVICE, DEVICE, 2 * life);
        traffic mixed = traffic_new(life ? HOST : POOL, life ? MANAGED : HOST, 2 * life + 1);
        if (option("descriptors=") >= 0 && life == 0)
            use_up_descriptors(option("descriptors="));
        if (option("gpu-free=") >= 0)
            fill_gpu(option("gpu-free="));
        traffic_all(&devices);
        traffic_swap(&mixed, 100);
        traffic_swap(&mixed, 500000);
        traffic_free(devices);
        traffic_free(mixed);
        if (life == 0)
            gpu_reset();
    }
    return test_finish();
}
