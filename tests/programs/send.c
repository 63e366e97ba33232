/* Every send and receive call, on every kind of memory and around every size threshold. Two ranks. */
#include "p2p.h"

static void send_twice(enum mode mode, enum form form, int bytes) {
    buffer out = buffer_new(DEVICE, bytes);
    MPI_Request request = MPI_REQUEST_NULL;
    for (int round = 0; round < 2; round++) {
        if (form == PERSISTENT && round == 0)
            request = send_as(mode, form, out.at, bytes, PEER, 7, WORLD);
        buffer_fill(out, bytes + round);
        await(PEER);
        if (form == PERSISTENT)
            MPI_Start(&request);
        else
            request = send_as(mode, form, out.at, bytes, PEER, 7, WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK_EQ(request != MPI_REQUEST_NULL, form == PERSISTENT);
        buffer_clear(out); /* a completed send has read its buffer */
        signal_to(PEER);
    }
    if (form == PERSISTENT)
        MPI_Request_free(&request);
    buffer_free(out);
}

static void receive_twice(int bytes) {
    buffer in = buffer_new(DEVICE, bytes + 100);
    MPI_Request request;
    MPI_Status status;
    MPI_Recv_init(in.at, in.bytes, MPI_BYTE, PEER, 7, WORLD, &request);
    for (int round = 0; round < 2; round++) {
        MPI_Start(&request);
        signal_to(PEER);
        await(PEER);
        MPI_Wait(&request, &status);
        CHECK_STATUS(status, PEER, 7, bytes);
        CHECK_PATTERN(in, bytes + round, bytes);
    }
    MPI_Request_free(&request);
    CHECK(request == MPI_REQUEST_NULL);
    buffer_free(in);
}

static void modes_and_forms(void) {
    const int sizes[] = {0, 292, 300001};
    attach(2 * MiB);
    for (int sender = 0; sender < 2; sender++)
        for (enum mode mode = 0; mode < MODES; mode++)
            for (enum form form = 0; form < FORMS; form++)
                for (int i = 0; i < LENGTH(sizes); i++) {
#if OMPI_MAJOR_VERSION == 4 /* which corrupts a long MPI_Bsend_init from host memory too */
                    if (mode == BUFFERED && form == PERSISTENT && i == 2)
                        continue;
#endif
                    doing("mode %d, form %d, %d bytes from %d", mode, form, sizes[i], sender);
                    rank == sender ? send_twice(mode, form, sizes[i]) : receive_twice(sizes[i]);
                }
    detach();
}

/* Rank 0's buffers are of one kind and rank 1's of another, and neither is aligned. */
static void memory_kinds(void) {
    for (int pair = 0; pair < KINDS * KINDS; pair++)
        for (int i = 0; i < LENGTH(both_protocols); i++) {
            int bytes = both_protocols[i];
            enum kind kind = rank ? pair / KINDS : pair % KINDS;
            doing("%s and %s, %d bytes", kind_name(pair % KINDS), kind_name(pair / KINDS), bytes);
            buffer out = buffer_new_skewed(kind, bytes, pair % 5), in = buffer_new_skewed(kind, bytes + 9, pair % 7);
            buffer_fill(out, 2 * pair + rank);
            for (int sender = 0; sender < 2; sender++)
                if (rank == sender)
                    MPI_Send(out.at, bytes, MPI_BYTE, PEER, 0, WORLD);
                else
                    MPI_Recv(in.at, in.bytes, MPI_BYTE, PEER, 0, WORLD, MPI_STATUS_IGNORE);
            CHECK_PATTERN(in, 2 * pair + PEER, bytes);
            CHECK_PATTERN(out, 2 * pair + rank, bytes);
            buffer_free(out);
            buffer_free(in);
        }
}

static void pass_on(int bytes) {
    doing("%d bytes", bytes);
    (rank == bytes % 2 ? send_pattern : receive_pattern)(DEVICE, bytes, bytes, PEER, 1, WORLD);
}

static void size_thresholds(void) {
    for (int power = 1; power <= (int)(2 * MiB); power *= 2)
        for (int bytes = power - 1; bytes <= power + 1; bytes++)
            pass_on(bytes);
    const int others[] = {24 * KiB - 1, 24 * KiB, 24 * KiB + 1, 780864, 9 * MiB + 5};
    for (int i = 0; i < LENGTH(others); i++)
        pass_on(others[i]);
}

static void element_counts(void) {
    const MPI_Datatype types[] = {MPI_SHORT, MPI_INT, MPI_DOUBLE, MPI_C_DOUBLE_COMPLEX, MPI_2INT};
    for (int i = 0; i < LENGTH(types); i++) {
        int size, elements;
        MPI_Status status;
        MPI_Type_size(types[i], &size);
        buffer out = buffer_filled(DEVICE, 77 * size, rank), in = buffer_new(DEVICE, 100 * size);
        MPI_Sendrecv(out.at, 77, types[i], PEER, 0, in.at, 100, types[i], PEER, 0, WORLD, &status);
        CHECK_EQ(count_of(&status, types[i]), 77);
        MPI_Get_elements(&status, MPI_BYTE, &elements);
        CHECK_EQ(elements, 77 * size);
        CHECK_PATTERN(in, PEER, out.bytes);
        buffer_free(out);
        buffer_free(in);
    }
}

static void exchange(int peer, enum kind out_kind, enum kind in_kind, int bytes) {
    doing("exchange with %d, %s to %s, %d bytes", peer, kind_name(out_kind), kind_name(in_kind), bytes);
    buffer out = buffer_filled(out_kind, bytes, rank), in = buffer_new(in_kind, bytes + 1);
    MPI_Status status;
    MPI_Sendrecv(out.at, bytes, MPI_BYTE, peer, rank, in.at, in.bytes, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
    CHECK_STATUS(status, peer, peer, bytes);
    CHECK_PATTERN(in, peer, bytes);
    MPI_Sendrecv_replace(out.at, bytes, MPI_BYTE, peer, 3, peer, 3, WORLD, &status);
    CHECK_STATUS(status, peer, 3, bytes);
    CHECK_PATTERN(out, peer, bytes);
#if MPI_VERSION >= 4
    /* MPICH leaves the status of these two unset. */
    MPI_Request request;
    buffer_fill(out, 10 + rank);
    MPI_Isendrecv(out.at, bytes, MPI_BYTE, peer, 4, in.at, bytes, MPI_BYTE, peer, 4, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_PATTERN(in, 10 + peer, bytes);
    MPI_Isendrecv_replace(out.at, bytes, MPI_BYTE, peer, 5, peer, 5, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_PATTERN(out, 10 + peer, bytes);
#endif
    buffer_free(out);
    buffer_free(in);
    MPI_Barrier(WORLD);
}

static void sendrecv_forms(void) {
    for (int i = 0; i < LENGTH(both_protocols); i++)
        for (int peer = 0; peer < 2; peer++) {
            exchange(peer ^ rank, DEVICE, DEVICE, both_protocols[i]);
            exchange(peer ^ rank, HOST, DEVICE, both_protocols[i]);
            exchange(peer ^ rank, DEVICE, HOST, both_protocols[i]);
        }
}

/* Only the front of the buffer is replaced; the rest keeps what was sent. */
static void replace_by_a_shorter_message(void) {
    char want[1000], mine[1000];
    MPI_Status status;
    if (rank == 0) {
        buffer both = buffer_filled(DEVICE, sizeof want, 1);
        MPI_Sendrecv_replace(both.at, both.bytes, MPI_BYTE, 1, 0, 1, 0, WORLD, &status);
        CHECK_STATUS(status, 1, 0, 40);
        pattern(want, sizeof want, 1);
        pattern(mine, 40, 2);
        memcpy(want, mine, 40);
        CHECK_BUFFER(both, want, sizeof want);
        buffer_free(both);
    } else {
        receive_pattern(DEVICE, sizeof want, 1, 0, 0, WORLD);
        send_pattern(DEVICE, 40, 2, 0, 0, WORLD);
    }
}

static void to_self(void) {
    const MPI_Comm comms[] = {WORLD, MPI_COMM_SELF};
    attach(MiB);
    for (int c = 0; c < LENGTH(comms); c++)
        for (enum mode mode = 0; mode < READY; mode++)
            for (int i = 0; i < LENGTH(both_protocols); i++) {
                int self = c ? 0 : rank, bytes = both_protocols[i];
                doing("to self, communicator %d, mode %d, %d bytes", c, mode, bytes);
                buffer out = buffer_filled(DEVICE, bytes, mode), in = buffer_new(DEVICE, bytes);
                MPI_Request request = send_as(mode, NONBLOCKING, out.at, bytes, self, 1, comms[c]);
                receive_pattern(DEVICE, bytes, mode, self, 1, comms[c]);
                MPI_Wait(&request, MPI_STATUS_IGNORE);
                MPI_Irecv(in.at, bytes, MPI_BYTE, self, 2, comms[c], &request);
                send_as(mode, BLOCKING, out.at, bytes, self, 2, comms[c]);
                MPI_Wait(&request, MPI_STATUS_IGNORE);
                CHECK_PATTERN(in, mode, bytes);
                buffer_free(out);
                buffer_free(in);
            }
    detach();
}

static void null_process(void) {
    buffer b = buffer_new(DEVICE, 100);
    MPI_Request request;
    MPI_Message message;
    MPI_Status status;
    attach(4 * KiB);
    for (enum mode mode = 0; mode < MODES; mode++)
        for (enum form form = 0; form < FORMS; form++) {
            request = send_as(mode, form, b.at, 100, MPI_PROC_NULL, 0, WORLD);
            if (form == PERSISTENT)
                MPI_Start(&request);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
            if (form == PERSISTENT)
                MPI_Request_free(&request);
        }
    detach();
    MPI_Recv(b.at, 100, MPI_BYTE, MPI_PROC_NULL, 0, WORLD, &status);
    CHECK_STATUS(status, MPI_PROC_NULL, MPI_ANY_TAG, 0);
    MPI_Irecv(b.at, 100, MPI_BYTE, MPI_PROC_NULL, 0, WORLD, &request);
    MPI_Wait(&request, &status);
    CHECK_EQ(count_of(&status, MPI_BYTE), 0);
    MPI_Mprobe(MPI_PROC_NULL, 0, WORLD, &message, &status);
    CHECK(message == MPI_MESSAGE_NO_PROC);
    MPI_Mrecv(b.at, 100, MPI_BYTE, &message, &status);
    CHECK_STATUS(status, MPI_PROC_NULL, MPI_ANY_TAG, 0);
    CHECK_PATTERN(b, 0, 0);

    doing("a shift with open ends");
    buffer_fill(b, rank);
    MPI_Sendrecv_replace(b.at, 100, MPI_BYTE, rank ? MPI_PROC_NULL : 1, 0, rank ? 0 : MPI_PROC_NULL, 0, WORLD, &status);
    CHECK_EQ(status.MPI_SOURCE, rank ? 0 : MPI_PROC_NULL);
    CHECK_PATTERN(b, 0, 100);
    buffer_free(b);
}

/* Where the MPI lacks the large-count forms, the library supplies them. */
#if MPI_VERSION < 4
typedef int large_send(const void *, MPI_Count, MPI_Datatype, int, int, MPI_Comm);
typedef int large_start(const void *, MPI_Count, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);
__attribute__((weak)) large_send MPI_Send_c, MPI_Ssend_c, MPI_Bsend_c, MPI_Rsend_c;
__attribute__((weak)) large_start MPI_Isend_c, MPI_Issend_c, MPI_Ibsend_c, MPI_Irsend_c, MPI_Send_init_c,
    MPI_Ssend_init_c, MPI_Bsend_init_c, MPI_Rsend_init_c, MPI_Irecv_c, MPI_Recv_init_c;
__attribute__((weak)) int MPI_Recv_c(void *, MPI_Count, MPI_Datatype, int, int, MPI_Comm, MPI_Status *),
    MPI_Mrecv_c(void *, MPI_Count, MPI_Datatype, MPI_Message *, MPI_Status *),
    MPI_Imrecv_c(void *, MPI_Count, MPI_Datatype, MPI_Message *, MPI_Request *),
    MPI_Sendrecv_c(const void *, MPI_Count, MPI_Datatype, int, int, void *, MPI_Count, MPI_Datatype, int, int, MPI_Comm, MPI_Status *),
    MPI_Sendrecv_replace_c(void *, MPI_Count, MPI_Datatype, int, int, int, int, MPI_Comm, MPI_Status *);
#endif

static void large_count_sends(buffer out, buffer in, MPI_Count count) {
    __typeof__(&MPI_Send_c) blocking[] = {MPI_Send_c, MPI_Ssend_c, MPI_Bsend_c, MPI_Rsend_c};
    __typeof__(&MPI_Isend_c) started[] = {MPI_Isend_c, MPI_Issend_c, MPI_Ibsend_c, MPI_Irsend_c,
                                          MPI_Send_init_c, MPI_Ssend_init_c, MPI_Bsend_init_c, MPI_Rsend_init_c};
    for (int call = 0; call < MODES * FORMS; call++) {
        doing("large-count send %d", call);
        MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
        enum form form = call / MODES;
        buffer_fill(out, 2 * call + rank);
        if (form == PERSISTENT) {
            MPI_Recv_init_c(in.at, count, MPI_INT, PEER, 0, WORLD, &requests[0]);
            MPI_Start(&requests[0]);
        } else {
            MPI_Irecv_c(in.at, count, MPI_INT, PEER, 0, WORLD, &requests[0]);
        }
        MPI_Barrier(WORLD);
        if (form == BLOCKING)
            blocking[call](out.at, count, MPI_INT, PEER, 0, WORLD);
        else
            started[call - MODES](out.at, count, MPI_INT, PEER, 0, WORLD, &requests[1]);
        if (form == PERSISTENT)
            MPI_Start(&requests[1]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        CHECK_PATTERN(in, 2 * call + PEER, in.bytes);
        for (int i = 0; form == PERSISTENT && i < 2; i++)
            MPI_Request_free(&requests[i]);
    }
}

static void large_count_receives(buffer out, buffer in, MPI_Count count) {
    for (int call = 0; call < 3; call++) {
        doing("large-count receive %d", call);
        MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
        MPI_Message message;
        buffer_fill(out, 2 * call + rank);
        MPI_Isend(out.at, count, MPI_INT, PEER, 0, WORLD, &requests[0]);
        if (call > 0)
            MPI_Mprobe(PEER, 0, WORLD, &message, MPI_STATUS_IGNORE);
        if (call == 0)
            MPI_Recv_c(in.at, count, MPI_INT, PEER, 0, WORLD, MPI_STATUS_IGNORE);
        else if (call == 1)
            MPI_Mrecv_c(in.at, count, MPI_INT, &message, MPI_STATUS_IGNORE);
        else
            MPI_Imrecv_c(in.at, count, MPI_INT, &message, &requests[1]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        CHECK_PATTERN(in, 2 * call + PEER, in.bytes);
    }
}

static void large_count_forms(void) {
#if MPI_VERSION < 4
    int here = MPI_Send_c != NULL, everywhere;
    CHECK(here || !strstr(getenv("LD_PRELOAD") ?: "", "libmpistage"));
    MPI_Allreduce(&here, &everywhere, 1, MPI_INT, MPI_LAND, WORLD);
    if (!everywhere)
        return;
#endif
    const MPI_Count count = 5000;
    buffer out = buffer_new(DEVICE, 4 * count), in = buffer_new(DEVICE, 4 * count);
    attach(MiB);
    large_count_sends(out, in, count);
    large_count_receives(out, in, count);
    detach();
    doing("large-count exchanges");
    buffer_fill(out, 100 + rank);
    MPI_Sendrecv_c(out.at, count, MPI_INT, PEER, 0, in.at, count, MPI_INT, PEER, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK_PATTERN(in, 100 + PEER, in.bytes);
    MPI_Sendrecv_replace_c(in.at, count, MPI_INT, PEER, 0, PEER, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK_PATTERN(in, 100 + rank, in.bytes);
#if MPI_VERSION >= 4
    MPI_Request request;
    MPI_Isendrecv_c(out.at, count, MPI_INT, PEER, 0, in.at, count, MPI_INT, PEER, 0, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_PATTERN(in, 100 + PEER, in.bytes);
    MPI_Isendrecv_replace_c(in.at, count, MPI_INT, PEER, 0, PEER, 0, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_PATTERN(in, 100 + rank, in.bytes);
#endif
    buffer_free(out);
    buffer_free(in);
}

int main(void) {
    test_start(MPI_THREAD_SINGLE);
    warm_up();
    RUN(modes_and_forms);
    RUN(memory_kinds);
    RUN(size_thresholds);
    RUN(element_counts);
    RUN(sendrecv_forms);
    RUN(replace_by_a_shorter_message);
    RUN(to_self);
    RUN(null_process);
    RUN(large_count_forms);
    return test_finish();
}
