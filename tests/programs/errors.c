/* A wrong call on device memory gets the error that MPI gives on host memory. Two ranks. */
#include "p2p.h"

static int own_handler, handler_calls, handled_code;

static void count_error(MPI_Comm *comm, int *code, ...) {
    (void)comm;
    handler_calls++;
    handled_code = *code;
}

/* The code of a call that has just failed. MPICH 5 returns success once a user's handler has run. */
static int raised(int returned) {
    CHECK_EQ(handler_calls, own_handler);
    handler_calls = 0;
    return own_handler ? handled_code : returned;
}

#define CHECK_RAISES(call, class) CHECK_ERROR(raised(call), class)

static void every_call_fails(void *at, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm, int class) {
    MPI_Request request;
    doing("error class %d, count %d, peer %d, tag %d", class, count, peer, tag);
    CHECK_RAISES(MPI_Send(at, count, type, peer, tag, comm), class);
    CHECK_RAISES(MPI_Ssend(at, count, type, peer, tag, comm), class);
    CHECK_RAISES(MPI_Isend(at, count, type, peer, tag, comm, &request), class);
    CHECK_RAISES(MPI_Send_init(at, count, type, peer, tag, comm, &request), class);
    CHECK_RAISES(MPI_Recv(at, count, type, peer, tag, comm, MPI_STATUS_IGNORE), class);
    CHECK_RAISES(MPI_Irecv(at, count, type, peer, tag, comm, &request), class);
    CHECK_RAISES(MPI_Recv_init(at, count, type, peer, tag, comm, &request), class);
    CHECK_RAISES(MPI_Sendrecv_replace(at, count, type, peer, tag, peer, tag, comm, MPI_STATUS_IGNORE), class);
}

/* Nothing of a failed call may be left to meet the next message. */
static void next_message_is_right(void) {
    for (int sender = 0; sender < 2; sender++)
        (rank == sender ? send_pattern : receive_pattern)(DEVICE, 500, 77, PEER, 0, WORLD);
    CHECK_EQ(handler_calls, 0);
}

static void invalid_arguments(void) {
#ifdef MPI_ABI_VERSION /* After a user's handler, MPICH 5.0's ABI library gives success and random outputs. */
    if (own_handler)
        return;
#endif
    buffer b = buffer_new(DEVICE, 1000);
    MPI_Datatype uncommitted;
    MPI_Type_vector(4, 1, 2, MPI_INT, &uncommitted);
    every_call_fails(b.at, -1, MPI_INT, PEER, 0, WORLD, MPI_ERR_COUNT);
    every_call_fails(b.at, 1, MPI_DATATYPE_NULL, PEER, 0, WORLD, MPI_ERR_TYPE);
    every_call_fails(b.at, 1, uncommitted, PEER, 0, WORLD, MPI_ERR_TYPE);
    every_call_fails(b.at, 1, MPI_INT, ranks, 0, WORLD, MPI_ERR_RANK);
    every_call_fails(b.at, 1, MPI_INT, -77, 0, WORLD, MPI_ERR_RANK);
    every_call_fails(b.at, 1, MPI_INT, PEER, -77, WORLD, MPI_ERR_TAG);
    every_call_fails(b.at, 1, MPI_INT, PEER, 0, MPI_COMM_NULL, MPI_ERR_COMM);
    doing("wildcards in a send");
    CHECK_RAISES(MPI_Send(b.at, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD), MPI_ERR_RANK);
    CHECK_RAISES(MPI_Send(b.at, 1, MPI_INT, PEER, MPI_ANY_TAG, WORLD), MPI_ERR_TAG);
    doing("one wrong half of an exchange");
    CHECK_RAISES(MPI_Sendrecv(b.at, 1, MPI_INT, ranks, 0, b.at + 8, 1, MPI_INT, PEER, 0, WORLD, MPI_STATUS_IGNORE), MPI_ERR_RANK);
    CHECK_RAISES(MPI_Sendrecv(b.at, 1, MPI_INT, PEER, 0, b.at + 8, 1, MPI_INT, ranks, 0, WORLD, MPI_STATUS_IGNORE), MPI_ERR_RANK);
    next_message_is_right();
    CHECK_PATTERN(b, 0, 0);
    MPI_Type_free(&uncommitted);
    buffer_free(b);
}

/* MVAPICH returns success after a user's handler, with no status. That is no empty message from rank 0. */
static void failed_receive_beside_a_waiting_message(void) {
#ifndef MPI_ABI_VERSION
    buffer b = buffer_filled(DEVICE, 500, 5 + rank);
    MPI_Request request = MPI_REQUEST_NULL;
    if (rank == 0)
        MPI_Isend(b.at, b.bytes, MPI_BYTE, PEER, 0, WORLD, &request);
    MPI_Barrier(WORLD);
    if (rank == 1) {
        CHECK_RAISES(MPI_Recv(b.at, -1, MPI_INT, PEER, 0, WORLD, MPI_STATUS_IGNORE), MPI_ERR_COUNT);
        MPI_Recv(b.at, b.bytes, MPI_BYTE, PEER, 0, WORLD, MPI_STATUS_IGNORE);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_PATTERN(b, 5, b.bytes);
    buffer_free(b);
#endif
}

static void buffered_send_without_room(void) {
#ifndef OPEN_MPI /* which hangs here on host memory too */
    buffer out = buffer_new(DEVICE, MiB);
    attach(KiB);
    CHECK_RAISES(MPI_Bsend(out.at, MiB, MPI_BYTE, PEER, 0, WORLD), MPI_ERR_BUFFER);
    detach();
    next_message_is_right();
    buffer_free(out);
#endif
}

enum { BY_RECV, BY_WAIT, BY_TEST, BY_WAITALL, BY_MRECV, WAYS };

static void receive_too_much(int way, void *at, int room) {
    buffer other = buffer_new(DEVICE, 8);
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Message message;
    int code = MPI_SUCCESS;
    MPI_Irecv(other.at, 8, MPI_BYTE, PEER, 1, WORLD, &requests[1]);
    if (way != BY_RECV && way != BY_MRECV)
        MPI_Irecv(at, room, MPI_BYTE, PEER, 0, WORLD, &requests[0]);
    if (way == BY_RECV) {
        code = MPI_Recv(at, room, MPI_BYTE, PEER, 0, WORLD, statuses);
    } else if (way == BY_WAIT) {
        code = MPI_Wait(requests, statuses);
    } else if (way == BY_TEST) {
        for (int flag = 0; !flag && !code && !handler_calls;)
            code = MPI_Test(requests, &flag, statuses);
    } else if (way == BY_WAITALL) {
        code = MPI_Waitall(2, requests, statuses);
        CHECK(own_handler || error_class(code) == MPI_ERR_IN_STATUS);
        /* The statuses hold errors only where the call says so. */
        if (error_class(code ? code : handled_code) == MPI_ERR_IN_STATUS) {
            CHECK(statuses[1].MPI_ERROR == MPI_SUCCESS || error_class(statuses[1].MPI_ERROR) == MPI_ERR_PENDING);
            code = handled_code = statuses[0].MPI_ERROR;
        }
    } else {
        MPI_Mprobe(PEER, 0, WORLD, &message, MPI_STATUS_IGNORE);
        code = MPI_Mrecv(at, room, MPI_BYTE, &message, statuses);
    }
    CHECK_RAISES(code, MPI_ERR_TRUNCATE);
    MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
    CHECK_PATTERN(other, 1, 8);
    buffer_free(other);
}

static void truncate_message(int way, enum kind kind, int sent, int room) {
    doing("way %d: %d bytes into %d of %s memory", way, sent, room, kind_name(kind));
    if (rank == 1) {
        send_pattern(DEVICE, 8, 1, PEER, 1, WORLD);
        send_pattern(DEVICE, sent, 0, PEER, 0, WORLD);
    } else {
        /* What the receive holds is undefined, but no byte after it is written. */
        buffer in = buffer_new(kind, sent);
        char *front = host_new(room);
        receive_too_much(way, in.at, room);
        buffer_read(in, 0, front, room);
        CHECK_BUFFER(in, front, room);
        free(front);
        buffer_free(in);
    }
    next_message_is_right();
}

static void truncation(void) {
    int overruns_host_memory = host_only(); /* Open MPI's single-copy path does, with no library at all */
    MPI_Bcast(&overruns_host_memory, 1, MPI_INT, 0, WORLD);
    for (int way = 0; way < WAYS; way++) {
        truncate_message(way, DEVICE, 100, 99);
        truncate_message(way, DEVICE, 100, 0);
        truncate_message(way, HOST, 100, 40);
        if (!overruns_host_memory)
            truncate_message(way, DEVICE, 400000, 100000);
    }
}

int main(void) {
    MPI_Errhandler handler;
    test_start(MPI_THREAD_SINGLE);
    warm_up();
    MPI_Comm_create_errhandler(count_error, &handler);
    for (own_handler = 0; own_handler < 2; own_handler++) {
        MPI_Comm_set_errhandler(WORLD, own_handler ? handler : MPI_ERRORS_RETURN);
        MPI_Comm_set_errhandler(MPI_COMM_SELF, own_handler ? handler : MPI_ERRORS_RETURN);
        RUN(invalid_arguments);
        RUN(failed_receive_beside_a_waiting_message);
        RUN(buffered_send_without_room);
        RUN(truncation);
    }
    MPI_Errhandler_free(&handler);
    return test_finish();
}
