/* The life of a request, and MPI's progress rule. Two ranks. */
#include "p2p.h"

/* Each buffer is checked at the moment its request is reported complete. */
static void complete_a_mixed_window(enum completion how, int persistent) {
    enum { MESSAGES = 6 };
    const int sizes[MESSAGES] = {70000, 0, 8, 292, 300001, 1};
    const enum kind kinds[MESSAGES] = {DEVICE, DEVICE, HOST, POOL, DEVICE, MANAGED};
    buffer buffers[2 * MESSAGES]; /* receives, then sends */
    MPI_Request requests[2 * MESSAGES];
    MPI_Status statuses[2 * MESSAGES];
    int slot[2 * MESSAGES], done[2 * MESSAGES], pending = 2 * MESSAGES;
    for (int i = 0; i < pending; i++) {
        int m = i % MESSAGES;
        slot[i] = i;
        buffers[i] = i < MESSAGES ? buffer_new(kinds[m], sizes[m] + 5) : buffer_filled(kinds[(m + 1) % MESSAGES], sizes[m], m);
        if (i < MESSAGES)
            (persistent ? MPI_Recv_init : MPI_Irecv)(buffers[i].at, buffers[i].bytes, MPI_BYTE, PEER, m, WORLD, &requests[i]);
        else
            requests[i] = send_as(STANDARD, persistent ? PERSISTENT : NONBLOCKING, buffers[i].at, sizes[m], PEER, m, WORLD);
    }
    if (persistent)
        MPI_Startall(pending, requests);
    while (pending) {
        int completed = complete_some(how, pending, requests, done, statuses), kept = 0;
        CHECK(completed > 0);
        for (int c = 0; c < completed; c++) {
            int i = slot[done[c]];
            if (i < MESSAGES) {
                CHECK_STATUS(statuses[c], PEER, i, sizes[i]);
                CHECK_PATTERN(buffers[i], i, sizes[i]);
            }
            buffer_clear(buffers[i]);
            if (how == GET_STATUS) {
                MPI_Wait(&requests[done[c]], &statuses[c]);
                if (i < MESSAGES && !persistent) /* MPICH 5 has made a persistent one inactive */
                    CHECK_STATUS(statuses[c], PEER, i, sizes[i]);
                CHECK_PATTERN(buffers[i], 0, 0); /* the data lands once */
            }
            CHECK_EQ(requests[done[c]] != MPI_REQUEST_NULL, persistent);
            if (persistent)
                MPI_Request_free(&requests[done[c]]);
            buffer_free(buffers[i]);
        }
        for (int i = 0; i < pending; i++)
            if (requests[i] != MPI_REQUEST_NULL) {
                slot[kept] = slot[i];
                requests[kept++] = requests[i];
            }
        pending = kept;
    }
}

static void every_wait_and_test(void) {
    for (enum completion how = 0; how < COMPLETIONS; how++)
        for (int persistent = 0; persistent < 2; persistent++) {
            doing("completion %d, persistent %d", how, persistent);
            complete_a_mixed_window(how, persistent);
        }
}

static void null_and_inactive_requests(void) {
    buffer in = buffer_new(DEVICE, 64);
    MPI_Request requests[2] = {MPI_REQUEST_NULL};
    MPI_Status statuses[2];
    int index, flag, indices[2];
    MPI_Recv_init(in.at, 64, MPI_BYTE, PEER, 0, WORLD, &requests[1]);
    for (int used = 0; used < 2; used++) {
        MPI_Waitall(2, requests, statuses);
        CHECK_STATUS(statuses[1], MPI_ANY_SOURCE, MPI_ANY_TAG, 0);
        MPI_Wait(&requests[1], statuses);
        CHECK_STATUS(statuses[0], MPI_ANY_SOURCE, MPI_ANY_TAG, 0);
        MPI_Waitany(2, requests, &index, statuses);
        CHECK_EQ(index, MPI_UNDEFINED);
        MPI_Testany(2, requests, &index, &flag, statuses);
        CHECK(flag && index == MPI_UNDEFINED);
        MPI_Waitsome(2, requests, &index, indices, statuses);
        CHECK_EQ(index, MPI_UNDEFINED);
        MPI_Testsome(2, requests, &index, indices, statuses);
        CHECK_EQ(index, MPI_UNDEFINED);
        MPI_Testall(2, requests, &flag, statuses);
        CHECK(flag);
        MPI_Waitall(0, NULL, MPI_STATUSES_IGNORE);
        CHECK_PATTERN(in, 0, 0);

        MPI_Start(&requests[1]);
        send_pattern(DEVICE, 64, used, PEER, 0, WORLD);
        MPI_Waitany(2, requests, &index, MPI_STATUS_IGNORE);
        CHECK_EQ(index, 1);
        CHECK_PATTERN(in, used, 64);
        buffer_clear(in);
    }
    MPI_Request_free(&requests[1]);
    buffer_free(in);
}

/* A failed Testall changes no request, also one whose message is there. */
static void testall_is_all_or_nothing(void) {
    buffer in[2] = {buffer_new(DEVICE, 100), buffer_new(DEVICE, 100)};
    MPI_Request requests[2];
    MPI_Status statuses[2];
    int flag;
    for (int i = 0; i < 2; i++)
        MPI_Irecv(in[i].at, 100, MPI_BYTE, PEER, i, WORLD, &requests[i]);
    send_pattern(DEVICE, 90, 0, PEER, 0, WORLD);
    signal_to(PEER);
    await(PEER);
    for (int i = 0; i < 20; i++) {
        MPI_Testall(2, requests, &flag, statuses);
        CHECK(!flag && requests[0] != MPI_REQUEST_NULL && requests[1] != MPI_REQUEST_NULL);
    }
    MPI_Request_get_status(requests[1], &flag, MPI_STATUS_IGNORE);
    CHECK(!flag);
    MPI_Barrier(WORLD);
    send_pattern(DEVICE, 90, 1, PEER, 1, WORLD);
    MPI_Waitall(2, requests, statuses);
    for (int i = 0; i < 2; i++) {
        CHECK_STATUS(statuses[i], PEER, i, 90);
        CHECK_PATTERN(in[i], i, 90);
        buffer_free(in[i]);
    }
}

static void status_of_several_requests(void) {
#if MPI_VERSION > 4 || MPI_VERSION == 4 && MPI_SUBVERSION >= 1
    for (int call = 0; call < 3; call++) {
        doing("Request_get_status form %d", call);
        buffer in = buffer_new(DEVICE, 5000);
        MPI_Request requests[2] = {MPI_REQUEST_NULL};
        MPI_Status statuses[2];
        int flag = 0, indices[2] = {1};
        MPI_Irecv(in.at, 5000, MPI_BYTE, PEER, 0, WORLD, &requests[1]);
        MPI_Barrier(WORLD);
        send_pattern(DEVICE, 4000, call, PEER, 0, WORLD);
        while (!flag)
            call == 0   ? MPI_Request_get_status_any(2, requests, indices, &flag, statuses)
            : call == 1 ? MPI_Request_get_status_some(2, requests, &flag, indices, statuses)
                        : MPI_Request_get_status_all(2, requests, &flag, statuses);
        CHECK_EQ(indices[0], 1);
        CHECK_STATUS(statuses[call == 2], PEER, 0, 4000);
        CHECK_PATTERN(in, call, 4000);
        MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
        buffer_free(in);
    }
#endif
}

static void beside_foreign_requests(void) {
    buffer out = buffer_filled(DEVICE, 50000, rank), in = buffer_new(DEVICE, 50000);
    MPI_Request requests[4];
    int sum = 1;
    MPI_Ibarrier(WORLD, &requests[0]);
    MPI_Irecv(in.at, in.bytes, MPI_BYTE, PEER, 0, WORLD, &requests[1]);
    MPI_Iallreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, WORLD, &requests[2]);
    MPI_Isend(out.at, out.bytes, MPI_BYTE, PEER, 0, WORLD, &requests[3]);
    doing("a handle that has been through Fortran");
    for (int i = 0; i < 4; i++)
#ifdef MPI_ABI_VERSION
        requests[i] = MPI_Request_fromint(MPI_Request_toint(requests[i]));
#else
        requests[i] = MPI_Request_f2c(MPI_Request_c2f(requests[i]));
#endif
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
    CHECK_EQ(sum, 2);
    CHECK_PATTERN(in, PEER, in.bytes);
    buffer_free(out);
    buffer_free(in);
}

static int was_cancelled(MPI_Request *request, MPI_Status *status) {
    int cancelled;
    MPI_Cancel(request);
    MPI_Wait(request, status);
    MPI_Test_cancelled(status, &cancelled);
    return cancelled;
}

/* On MPICH a cancelled receive reads as an empty message from rank 0 with tag 0: one such is waiting. */
static void cancel(void) {
    for (int persistent = 0; persistent < 2; persistent++) {
        doing("cancel, persistent %d", persistent);
        buffer out = buffer_filled(DEVICE, 100, 1), in = buffer_new(DEVICE, 100);
        MPI_Request send, request;
        MPI_Status status;
        MPI_Isend(out.at, 100, MPI_BYTE, PEER, 0, WORLD, &send);
        MPI_Probe(PEER, 0, WORLD, MPI_STATUS_IGNORE);
        (persistent ? MPI_Recv_init : MPI_Irecv)(in.at, 100, MPI_BYTE, PEER, 9, WORLD, &request);
        if (persistent)
            MPI_Start(&request);
        CHECK(was_cancelled(&request, &status));
        CHECK_PATTERN(in, 0, 0);
        receive_pattern(DEVICE, 100, 1, PEER, 0, WORLD);
        MPI_Wait(&send, MPI_STATUS_IGNORE);
        MPI_Barrier(WORLD);

        doing("cancel too late, persistent %d", persistent);
        if (persistent)
            MPI_Start(&request);
        else
            MPI_Irecv(in.at, 100, MPI_BYTE, PEER, 9, WORLD, &request);
        MPI_Ssend(out.at, 100, MPI_BYTE, PEER, 9, WORLD);
        MPI_Barrier(WORLD);
        CHECK(!was_cancelled(&request, &status));
        CHECK_STATUS(status, PEER, 9, 100);
        CHECK_PATTERN(in, 1, 100);
        if (persistent)
            MPI_Request_free(&request);
        buffer_free(out);
        buffer_free(in);
    }
}

/* Either the send is cancelled or its message arrives, never both. */
static void cancel_a_send(void) {
    buffer out = buffer_filled(DEVICE, 100, 1);
    MPI_Request request;
    MPI_Status status;
    int mine, theirs;
    MPI_Isend(out.at, 100, MPI_BYTE, PEER, 0, WORLD, &request);
    mine = was_cancelled(&request, &status);
    MPI_Sendrecv(&mine, 1, MPI_INT, PEER, 1, &theirs, 1, MPI_INT, PEER, 1, WORLD, MPI_STATUS_IGNORE);
    send_pattern(DEVICE, 50, 2, PEER, 0, WORLD);
    if (!theirs)
        receive_pattern(DEVICE, 100, 1, PEER, 0, WORLD);
    receive_pattern(DEVICE, 50, 2, PEER, 0, WORLD);
    buffer_free(out);
}

static void free_active_requests(void) {
    for (int i = 0; i < LENGTH(both_protocols); i++)
        for (enum form form = NONBLOCKING; form < FORMS; form++) {
            doing("a freed send, form %d, %d bytes", form, both_protocols[i]);
            buffer out = buffer_filled(DEVICE, both_protocols[i], form);
            MPI_Request request = send_as(STANDARD, form, out.at, out.bytes, PEER, 0, WORLD);
            if (form == PERSISTENT)
                MPI_Start(&request);
            MPI_Request_free(&request);
            CHECK(request == MPI_REQUEST_NULL);
            receive_pattern(DEVICE, out.bytes, form, PEER, 0, WORLD);
            MPI_Barrier(WORLD);
            buffer_free(out);
        }
    for (int by_barrier = 0; by_barrier < 2; by_barrier++) {
        doing("a freed receive, known to be complete by a %s", by_barrier ? "barrier" : "message");
        buffer out = buffer_filled(DEVICE, 200, rank), in = buffer_new(DEVICE, 200);
        MPI_Request request;
        MPI_Irecv(in.at, 200, MPI_BYTE, PEER, 0, WORLD, &request);
        MPI_Request_free(&request);
        MPI_Ssend(out.at, 200, MPI_BYTE, PEER, 0, WORLD);
        if (by_barrier) {
            MPI_Barrier(WORLD);
        } else {
            signal_to(PEER);
            await(PEER);
        }
        CHECK_PATTERN(in, PEER, 200);
        buffer_free(out);
        buffer_free(in);
    }
}

static void free_type_and_communicator(void) {
    enum { BLOCKS = 3000 };
    for (int persistent = 0; persistent < 2; persistent++) {
        doing("freed type and communicator, persistent %d", persistent);
        static int want[2 * BLOCKS];
        buffer out = buffer_filled(DEVICE, sizeof want, rank), in = buffer_new(DEVICE, sizeof want);
        MPI_Request requests[2];
        MPI_Datatype type;
        MPI_Comm comm;
        MPI_Comm_dup(WORLD, &comm);
        MPI_Type_vector(BLOCKS, 1, 2, MPI_INT, &type);
        MPI_Type_commit(&type);
        (persistent ? MPI_Recv_init : MPI_Irecv)(in.at, 1, type, PEER, 0, comm, &requests[0]);
        (persistent ? MPI_Send_init : MPI_Isend)(out.at, 1, type, PEER, 0, comm, &requests[1]);
        MPI_Type_free(&type);
        MPI_Type_contiguous(3, MPI_DOUBLE, &type); /* likely to get the same handle */
        MPI_Type_commit(&type);
        if (persistent)
            MPI_Startall(2, requests);
        MPI_Comm_free(&comm);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        pattern(want, sizeof want, PEER);
        for (int i = 0; i < BLOCKS; i++)
            memset(&want[2 * i + 1], BLANK, sizeof(int));
        CHECK_BUFFER(in, want, sizeof want);
        for (int i = 0; persistent && i < 2; i++)
            MPI_Request_free(&requests[i]);
        MPI_Type_free(&type);
        buffer_free(out);
        buffer_free(in);
    }
}

static void synchronous_send_waits_for_its_receive(void) {
    buffer out = buffer_filled(DEVICE, 8, rank);
    MPI_Request request = send_as(SYNCHRONOUS, NONBLOCKING, out.at, 8, PEER, 0, WORLD);
    MPI_Probe(PEER, 0, WORLD, MPI_STATUS_IGNORE);
    for (int i = 0, flag; i < 10; i++) {
        MPI_Test(&request, &flag, MPI_STATUS_IGNORE);
        CHECK(!flag);
        MPI_Barrier(WORLD);
    }
    receive_pattern(DEVICE, 8, PEER, PEER, 0, WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    buffer_free(out);
}

/* A collective that the library has no part in. */
static void sit_in_another_call(void) {
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_free(&comm);
}

static void progress_while_the_peer_is_elsewhere(void) {
    for (int turn = 0; turn < 8; turn++) {
        int bytes = turn & 4 ? 3 * MiB : 292, sending = rank == (turn & 1), sender_blocks = !(turn & 2);
        doing("%d bytes, the %s blocks", bytes, sender_blocks ? "sender" : "receiver");
        buffer b = sending ? buffer_filled(DEVICE, bytes, turn) : buffer_new(DEVICE, bytes);
        MPI_Request request = MPI_REQUEST_NULL;
        if (sending)
            request = send_as(SYNCHRONOUS, sender_blocks ? BLOCKING : NONBLOCKING, b.at, bytes, PEER, 0, WORLD);
        else if (sender_blocks)
            MPI_Irecv(b.at, bytes, MPI_BYTE, PEER, 0, WORLD, &request);
        else
            MPI_Recv(b.at, bytes, MPI_BYTE, PEER, 0, WORLD, MPI_STATUS_IGNORE);
        sit_in_another_call();
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK_PATTERN(b, turn, bytes);
        buffer_free(b);
    }
}

/* Both ranks send a whole window before either receives, and receive it backwards. */
static void unexpected_windows(void) {
    enum { MESSAGES = 1500, BYTES = 24 };
    static MPI_Request requests[2 * MESSAGES];
    buffer out = buffer_filled(DEVICE, MESSAGES * BYTES, rank), in = buffer_new(DEVICE, out.bytes);
    for (int i = 0; i < MESSAGES; i++)
        MPI_Isend(out.at + i * BYTES, BYTES, MPI_BYTE, PEER, i, WORLD, &requests[i]);
    MPI_Barrier(WORLD);
    for (int i = MESSAGES - 1; i >= 0; i--)
        MPI_Irecv(in.at + i * BYTES, BYTES, MPI_BYTE, PEER, i, WORLD, &requests[MESSAGES + i]);
    MPI_Waitall(2 * MESSAGES, requests, MPI_STATUSES_IGNORE);
    CHECK_PATTERN(in, PEER, in.bytes);
    buffer_free(out);
    buffer_free(in);
}

int main(void) {
    test_start(MPI_THREAD_SINGLE);
    warm_up();
    RUN(every_wait_and_test);
    RUN(null_and_inactive_requests);
    RUN(testall_is_all_or_nothing);
    RUN(status_of_several_requests);
    RUN(beside_foreign_requests);
    RUN(cancel);
    RUN(cancel_a_send);
    RUN(free_active_requests);
    RUN(free_type_and_communicator);
    RUN(synchronous_send_waits_for_its_receive);
    RUN(progress_while_the_peer_is_elsewhere);
    RUN(unexpected_windows);
    return test_finish();
}
