/* Transfers that are cut short.  interrupted reset | kill-sender | kill-receiver */
#include "traffic.h"
#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/un.h>

enum { SENDER, RECEIVER, SEED = 5, DESCRIPTORS = 1024 };
static char inherited[DESCRIPTORS];
static const int sizes[] = {64, 100000, 6 << 20};

/* Shows that the library works, and brings every route into use. */
static void ordinary_traffic(void) {
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    traffic t = traffic_new(DEVICE, DEVICE, 1);
    for (int round = 0; round < 2; round++) {
        traffic_swap(&t, 1000);
        traffic_swap(&t, TRAFFIC_BYTES);
    }
    traffic_free(t);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
}

/* Resets the device. The new buffer has other contents and, where the driver reuses it, the old address. */
static buffer reset_and_replace(buffer old) {
    gpu_reset();
    return buffer_filled(DEVICE, old.bytes, SEED + 1);
}

/* A send that has completed is safe, however late it is received. */
static void reset_after_send(int bytes) {
    buffer b = rank == SENDER ? buffer_filled(DEVICE, bytes, SEED) : buffer_new(DEVICE, bytes);
    if (rank == SENDER) {
        CHECK_ERROR(MPI_Send(b.at, bytes, MPI_BYTE, RECEIVER, 0, WORLD), MPI_SUCCESS);
        b = reset_and_replace(b);
    } else {
        usleep(30 * 1000);
        CHECK_ERROR(MPI_Recv(b.at, bytes, MPI_BYTE, SENDER, 0, WORLD, MPI_STATUS_IGNORE), MPI_SUCCESS);
        CHECK_PATTERN(b, SEED, bytes);
    }
    buffer_free(b);
}

/* The receiver gets the right bytes or an error, and does not wait for ever. */
static void reset_during_send(int bytes) {
    buffer b = rank == SENDER ? buffer_filled(DEVICE, bytes, SEED) : buffer_new(DEVICE, bytes);
    if (rank == SENDER) {
        MPI_Request request;
        CHECK_ERROR(MPI_Isend(b.at, bytes, MPI_BYTE, RECEIVER, 0, WORLD, &request), MPI_SUCCESS);
        b = reset_and_replace(b);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else if (MPI_Recv(b.at, bytes, MPI_BYTE, SENDER, 0, WORLD, MPI_STATUS_IGNORE) == MPI_SUCCESS) {
        CHECK_PATTERN(b, SEED, bytes);
    }
    buffer_free(b);
}

/* A receive whose buffer is gone fails, and spares whatever lives at that address now. One into host memory
 * is not affected. */
static void reset_during_receive(int bytes) {
    buffer b = buffer_filled(DEVICE, bytes, SEED), host = buffer_new(HOST, bytes);
    MPI_Request lost, kept;
    if (rank == RECEIVER) {
        MPI_Irecv(b.at, bytes, MPI_BYTE, SENDER, 0, WORLD, &lost);
        MPI_Irecv(host.at, bytes, MPI_BYTE, SENDER, 0, WORLD, &kept);
        b = reset_and_replace(b);
    }
    MPI_Barrier(WORLD);
    if (rank == RECEIVER) {
        int error = MPI_Wait(&lost, MPI_STATUS_IGNORE);
        CHECK_ERROR(MPI_Wait(&kept, MPI_STATUS_IGNORE), MPI_SUCCESS);
        CHECK_PATTERN(host, SEED, bytes);
        CHECK_PATTERN(b, SEED + 1, bytes);
        CHECK(error != MPI_SUCCESS);
    } else {
        for (int i = 0; i < 2; i++)
            CHECK_ERROR(MPI_Send(b.at, bytes, MPI_BYTE, RECEIVER, 0, WORLD), MPI_SUCCESS);
    }
    buffer_free(b);
    buffer_free(host);
}

#define AT_EACH_SIZE(part)                                                                                   \
    for (int i = 0; i < LENGTH(sizes); i++) {                                                                \
        ordinary_traffic();                                                                                  \
        doing(#part " of %d bytes", sizes[i]);                                                               \
        part(sizes[i]);                                                                                      \
    }

/* Prints every name in the file system that this process shares, has open or listens on. */
static void list_names(void) {
    char line[4096], path[4096], access[8];
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps))
        if (sscanf(line, "%*s %7s %*s %*s %*s %4095s", access, path) == 2 && access[3] == 's')
            printf("uses %s\n", path);
    fclose(maps);
    for (int descriptor = 0; descriptor < DESCRIPTORS; descriptor++) {
        if (inherited[descriptor])
            continue;
        struct sockaddr_un address = {0};
        socklen_t length = sizeof address - 1;
        snprintf(line, sizeof line, "/proc/self/fd/%d", descriptor);
        if (realpath(line, path))
            printf("uses %s\n", path);
        if (!getsockname(descriptor, (void *)&address, &length) && address.sun_family == AF_UNIX)
            printf("uses %s\n", address.sun_path);
    }
    fflush(stdout);
}

static void kill_in_mid_transfer(int victim) {
    int bytes = 32 << 20, done;
    buffer b = buffer_filled(DEVICE, bytes, SEED + rank);
    MPI_Request request;
    ordinary_traffic();
    list_names();
    MPI_Barrier(WORLD);
    if (rank == SENDER)
        MPI_Isend(b.at, bytes, MPI_BYTE, RECEIVER, 0, WORLD, &request);
    else
        MPI_Irecv(b.at, bytes, MPI_BYTE, SENDER, 0, WORLD, &request);
    if (rank == victim) {
        usleep(2000);
        if (rank == RECEIVER)
            MPI_Test(&request, &done, MPI_STATUS_IGNORE);
        fprintf(stderr, "rank %d is killed\n", rank);
        raise(SIGKILL);
    }
    if (MPI_Wait(&request, MPI_STATUS_IGNORE) == MPI_SUCCESS && rank == RECEIVER)
        CHECK_PATTERN(b, SEED, bytes);
    MPI_Barrier(WORLD);
    pause();
}

int main(int argc, char **argv) {
    for (int descriptor = 0; descriptor < DESCRIPTORS; descriptor++)
        inherited[descriptor] = fcntl(descriptor, F_GETFD) >= 0;
    test_start(MPI_THREAD_SINGLE);
    CHECK(argc == 2 && ranks == 2);
    if (strcmp(argv[1], "reset"))
        kill_in_mid_transfer(strcmp(argv[1], "kill-sender") ? RECEIVER : SENDER);
    AT_EACH_SIZE(reset_after_send);
    AT_EACH_SIZE(reset_during_send);
    AT_EACH_SIZE(reset_during_receive);
    ordinary_traffic();
    return test_finish();
}
