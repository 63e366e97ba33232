/* What applications do with CUDA around their MPI calls. Two ranks. */
#include "p2p.h"
#include <sys/wait.h>
#include <unistd.h>

static const CUstream LEGACY_STREAM = NULL;
static CUdeviceptr ballast;

/* A copy that is still waiting on the legacy default stream when this returns. */
static void copy_late(buffer to, buffer from) {
    if (host_only()) {
        memcpy(to.at, from.at, to.bytes);
        return;
    }
    /* The simulated driver is late by itself; a card needs work in front. */
    size_t bytes = getenv("TEST_REAL_GPU") ? 256 * MiB : MiB;
    if (!ballast)
        CU(cuMemAlloc_v2, &ballast, bytes);
    for (int i = 0; i < 8; i++)
        CU(cuMemsetD8Async, ballast, i, bytes, LEGACY_STREAM);
    CU(cuMemcpyDtoDAsync_v2, (CUdeviceptr)to.at, (CUdeviceptr)from.at, to.bytes, LEGACY_STREAM);
}

static void synchronise(void) {
    if (!host_only())
        CU(cuCtxSynchronize);
}

static void send_after_unfinished_work(void) {
    attach(MiB);
    for (int i = 0; i < LENGTH(both_protocols); i++)
        for (enum mode mode = 0; mode < READY; mode++)
            for (enum form form = 0; form < FORMS; form++) {
                int bytes = both_protocols[i];
                doing("mode %d, form %d, %d bytes", mode, form, bytes);
                if (rank == 1) {
                    receive_pattern(DEVICE, bytes, mode + form, 0, 0, WORLD);
                    continue;
                }
                buffer source = buffer_filled(DEVICE, bytes, mode + form), out = buffer_new(DEVICE, bytes);
                MPI_Request request = MPI_REQUEST_NULL;
                if (form == PERSISTENT)
                    request = send_as(mode, form, out.at, bytes, 1, 0, WORLD);
                copy_late(out, source);
                if (form == PERSISTENT)
                    MPI_Start(&request);
                else
                    request = send_as(mode, form, out.at, bytes, 1, 0, WORLD);
                MPI_Wait(&request, MPI_STATUS_IGNORE);
                if (form == PERSISTENT)
                    MPI_Request_free(&request);
                buffer_free(source);
                buffer_free(out);
            }
    detach();
}

/* Earlier work still reads the old contents of the receive buffer, and then writes it. */
static void receive_after_unfinished_work(void) {
    for (int i = 0; i < LENGTH(both_protocols); i++)
        for (enum form form = 0; form < FORMS; form++) {
            int bytes = both_protocols[i];
            doing("form %d, %d bytes", form, bytes);
            if (rank == 1) {
                send_pattern(DEVICE, bytes, 2, 0, 0, WORLD);
                continue;
            }
            buffer in = buffer_filled(DEVICE, bytes, 1), saved = buffer_new(DEVICE, bytes);
            buffer junk = buffer_filled(DEVICE, bytes, 3);
            MPI_Request request = MPI_REQUEST_NULL;
            MPI_Probe(1, 0, WORLD, MPI_STATUS_IGNORE);
            copy_late(saved, in);
            copy_late(in, junk);
            if (form == BLOCKING)
                MPI_Recv(in.at, bytes, MPI_BYTE, 1, 0, WORLD, MPI_STATUS_IGNORE);
            else
                (form == PERSISTENT ? MPI_Recv_init : MPI_Irecv)(in.at, bytes, MPI_BYTE, 1, 0, WORLD, &request);
            if (form == PERSISTENT)
                MPI_Start(&request);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
            synchronise();
            CHECK_PATTERN(saved, 1, bytes);
            CHECK_PATTERN(in, 2, bytes);
            if (form == PERSISTENT)
                MPI_Request_free(&request);
            buffer_free(in);
            buffer_free(saved);
            buffer_free(junk);
        }
}

static void await_file(void *name) {
    while (access(name, F_OK))
        usleep(100);
}

/* The sender's work ends only after the receiver's probes have returned. */
static void a_freed_receive_does_not_wait_for_the_senders_work(void) {
    buffer data = buffer_filled(DEVICE, 200, rank);
    MPI_Request request;
    if (rank == 1) {
        if (!host_only())
            CU(cuLaunchHostFunc, LEGACY_STREAM, await_file, "probed");
        signal_to(0);
        MPI_Ssend(data.at, 200, MPI_BYTE, 0, 0, WORLD);
        signal_to(0);
    } else {
        MPI_Irecv(data.at, 200, MPI_BYTE, 1, 0, WORLD, &request);
        MPI_Request_free(&request);
        await(1);
        for (int i = 0; i < 50; i++, usleep(1000))
            MPI_Iprobe(1, SIGNAL_TAG, WORLD, &(int){0}, MPI_STATUS_IGNORE);
        CHECK(!fclose(fopen("probed", "w")));
        await(1);
    }
    CHECK_PATTERN(data, 1, 200);
    buffer_free(data);
}

static void exchange_after_unfinished_work(void) {
    buffer source = buffer_filled(DEVICE, 50000, rank), both = buffer_new(DEVICE, 50000);
    copy_late(both, source);
    MPI_Sendrecv_replace(both.at, both.bytes, MPI_BYTE, PEER, 0, PEER, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK_PATTERN(both, PEER, both.bytes);
    buffer_free(source);
    buffer_free(both);
}

static void other_calls_after_unfinished_work(void) {
    buffer source = buffer_filled(DEVICE, 50000, rank), late = buffer_new(DEVICE, source.bytes);
    buffer result = buffer_new(DEVICE, source.bytes), exposed = buffer_new(DEVICE, source.bytes);
    copy_late(late, source);
    MPI_Bcast(late.at, late.bytes, MPI_BYTE, 0, WORLD);
    CHECK_PATTERN(late, 0, late.bytes);

    copy_late(late, result);
    copy_late(late, source);
    MPI_Pack(late.at, late.bytes, MPI_BYTE, result.at, result.bytes, &(int){0}, WORLD);
    CHECK_PATTERN(result, rank, result.bytes);

    MPI_Win window;
    MPI_Win_create(exposed.at, exposed.bytes, 1, MPI_INFO_NULL, WORLD, &window);
    copy_late(exposed, source);
    MPI_Win_fence(0, window);
    copy_late(result, source);
    MPI_Get(result.at, result.bytes, MPI_BYTE, PEER, 0, result.bytes, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    synchronise();
    CHECK_PATTERN(result, PEER, result.bytes);
    MPI_Win_free(&window);
    buffer_free(source), buffer_free(late), buffer_free(result), buffer_free(exposed);
}

static void swap(enum kind kind, int bytes, uint64_t seed) {
    for (int sender = 0; sender < 2; sender++)
        (rank == sender ? send_pattern : receive_pattern)(kind, bytes, seed + sender, PEER, 0, WORLD);
}

static void swap_under(CUcontext context) {
    CUcontext after;
    if (!host_only())
        CU(cuCtxSetCurrent, context);
    for (enum kind kind = DEVICE; kind < KINDS; kind++)
        swap(kind, 70000, kind);
    if (!host_only()) {
        CU(cuCtxGetCurrent, &after);
        CHECK(after == context);
        CU(cuCtxSetCurrent, gpu.context);
    }
}

static void the_current_context_is_left_alone(void) {
    CUcontext other = NULL;
    swap_under(NULL);
    if (!host_only())
        CU(cuCtxCreate_v2, &other, 0, gpu.device);
    swap_under(other);

    doing("memory of a context that is not the primary one");
    char data[5000];
    CUdeviceptr address = (CUdeviceptr)data;
    pattern(data, sizeof data, rank);
    if (other) {
        CU(cuCtxSetCurrent, other);
        CU(cuMemAlloc_v2, &address, sizeof data);
        CU(cuMemcpyHtoD_v2, address, data, sizeof data);
    }
    MPI_Sendrecv_replace((void *)address, sizeof data, MPI_BYTE, PEER, 0, PEER, 0, WORLD, MPI_STATUS_IGNORE);
    if (other) {
        CU(cuMemcpyDtoH_v2, data, address, sizeof data);
        CU(cuCtxDestroy_v2, other);
        CU(cuCtxSetCurrent, gpu.context);
    }
    buffer result = buffer_filled(HOST, sizeof data, PEER);
    CHECK_BYTES(data, result.at, sizeof data);
    buffer_free(result);
    swap(DEVICE, 70000, 9);
}

static void addresses_are_reused(void) {
    for (int round = 0; round < 3 * KINDS; round++) {
        doing("round %d", round);
        swap(round % 2 ? DEVICE : round / 2 % KINDS, 200000, 2 * round);
    }
}

static void a_child_process_changes_nothing(void) {
    int status;
    pid_t child = fork();
    if (child == 0)
        _exit(0);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    CHECK_EQ(system("true"), 0);
    swap(DEVICE, 70000, 1);
}

static void device_reset(void) {
    for (int round = 0; round < 3; round++) {
        doing("reset %d", round);
        if (round == 2 || rank == round)
            gpu_reset();
        for (int i = 0; i < 4; i++)
            swap(DEVICE, both_protocols[i % 2], round + i);
    }
}

/* As PyTorch does: MPI ends from an exit handler. trackers.c does so after the driver's own has run. */
static void finish_at_exit(void) { test_finish(); }

int main(void) {
    if (!host_only())
        CU(cuInit, 0);
    test_start(MPI_THREAD_SINGLE);
    atexit(finish_at_exit); /* From before MPI_Init, it makes MPICH 5 lose a rank, also without the library. */
    warm_up();
    RUN(send_after_unfinished_work);
    RUN(receive_after_unfinished_work);
    RUN(a_freed_receive_does_not_wait_for_the_senders_work);
    RUN(exchange_after_unfinished_work);
    RUN(other_calls_after_unfinished_work);
    RUN(the_current_context_is_left_alone);
    RUN(addresses_are_reused);
    RUN(a_child_process_changes_nothing);
    RUN(device_reset);
    return 0;
}
