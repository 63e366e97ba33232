/* Which receive gets which message: probes, wildcards, order, and empty messages. Three ranks or more. */
#include "p2p.h"

enum probe { PROBE, IPROBE, MPROBE, IMPROBE, PROBES };

/* An express message is empty on the wire, so real empty ones are mixed in. */
static const int train[] = {5000, 0, 0, 1, 70000, 0, 292, 292, 0, 8};
enum { TRAIN = LENGTH(train), LONGEST = 70000 };

static void send_train(int to, int tag, MPI_Comm comm) {
    buffer out[TRAIN];
    MPI_Request requests[TRAIN];
    for (int i = 0; i < TRAIN; i++) {
        out[i] = buffer_filled(i % 4 == 3 ? HOST : DEVICE, train[i], 100 * rank + i);
        MPI_Isend(out[i].at, train[i], MPI_BYTE, to, tag, comm, &requests[i]);
    }
    MPI_Waitall(TRAIN, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < TRAIN; i++)
        buffer_free(out[i]);
}

static MPI_Status probe(enum probe how, int source, int tag, MPI_Message *message) {
    MPI_Status status;
    for (int flag = 0; !flag;) {
        flag = 1;
        switch (how) {
        case PROBE: MPI_Probe(source, tag, WORLD, &status); break;
        case IPROBE: MPI_Iprobe(source, tag, WORLD, &flag, &status); break;
        case MPROBE: MPI_Mprobe(source, tag, WORLD, message, &status); break;
        default: MPI_Improbe(source, tag, WORLD, &flag, message, &status);
        }
    }
    return status;
}

/* Every other rank sends a train; the receiver learns each size from a wildcard probe. */
static void receive_probed_trains(enum probe how) {
    int next[ranks];
    memset(next, 0, sizeof next);
    for (int i = 0; i < TRAIN * (ranks - 1); i++) {
        MPI_Message message;
        MPI_Request request;
        MPI_Status status = probe(how, MPI_ANY_SOURCE, MPI_ANY_TAG, &message);
        int from = status.MPI_SOURCE, index = next[from]++, bytes = train[index];
        CHECK_STATUS(status, from, from, bytes);
        buffer in = buffer_new(i % 3 ? DEVICE : HOST, bytes);
        if (how < MPROBE) {
            status = probe(how, from, from, NULL);
            CHECK_STATUS(status, from, from, bytes);
            MPI_Recv(in.at, bytes, MPI_BYTE, from, from, WORLD, &status);
        } else if (how == MPROBE) {
            MPI_Mrecv(in.at, bytes, MPI_BYTE, &message, &status);
        } else {
            MPI_Imrecv(in.at, bytes, MPI_BYTE, &message, &request);
            MPI_Wait(&request, &status);
        }
        CHECK(how < MPROBE || message == MPI_MESSAGE_NULL);
        CHECK_STATUS(status, from, from, bytes);
        CHECK_PATTERN(in, 100 * from + index, bytes);
        buffer_free(in);
    }
}

static void probes(void) {
    for (int receiver = 0; receiver < 2; receiver++)
        for (enum probe how = 0; how < PROBES; how++) {
            int flag;
            doing("probe %d on rank %d", how, receiver);
            rank == receiver ? receive_probed_trains(how) : send_train(receiver, rank, WORLD);
            if (rank == receiver) {
                MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &flag, MPI_STATUS_IGNORE);
                CHECK(!flag);
            }
            MPI_Barrier(WORLD);
        }
}

/* Receives match in the order in which they were posted, whatever their wildcards, memory or completion. */
static void completed_backwards(void) {
    for (int from = 1; from < ranks; from++) {
        buffer in[TRAIN];
        MPI_Request requests[TRAIN];
        for (int i = 0; rank == 0 && i < TRAIN; i++) {
            in[i] = buffer_new(i % 3 ? DEVICE : HOST, LONGEST);
            MPI_Irecv(in[i].at, LONGEST, MPI_BYTE, i & 1 ? MPI_ANY_SOURCE : from, i & 2 ? MPI_ANY_TAG : 4, WORLD, &requests[i]);
        }
        MPI_Barrier(WORLD);
        if (rank == from)
            send_train(0, 4, WORLD);
        for (int i = TRAIN - 1; rank == 0 && i >= 0; i--) {
            MPI_Status status;
            doing("receive %d from %d", i, from);
            MPI_Wait(&requests[i], &status);
            CHECK_STATUS(status, from, 4, train[i]);
            CHECK_PATTERN(in[i], 100 * from + i, train[i]);
            buffer_free(in[i]);
        }
    }
}

/* Matched probes take a whole train out of the queue before any of it is received. */
static void matched_and_received_backwards(void) {
    if (rank > 0) {
        send_train(0, 2, WORLD);
        return;
    }
    for (int from = 1; from < ranks; from++) {
        MPI_Message messages[TRAIN];
        for (int i = 0; i < TRAIN; i++)
            MPI_Mprobe(from, 2, WORLD, &messages[i], MPI_STATUS_IGNORE);
        for (int i = TRAIN - 1; i >= 0; i--) {
            buffer in = buffer_new(DEVICE, LONGEST);
            MPI_Status status;
            MPI_Mrecv(in.at, LONGEST, MPI_BYTE, &messages[i], &status);
            CHECK_STATUS(status, from, 2, train[i]);
            CHECK_PATTERN(in, 100 * from + i, train[i]);
            buffer_free(in);
        }
    }
}

/* A probe must not see the message that an earlier, uncompleted receive has matched. */
static void probe_behind_a_pending_receive(void) {
    for (enum probe how = 0; how < PROBES; how++) {
        if (rank == ranks - 1) {
            send_pattern(DEVICE, 100, 1, 0, 6, WORLD);
            send_pattern(DEVICE, 200, 2, 0, 6, WORLD);
        } else if (rank == 0) {
            buffer first = buffer_new(HOST, 300), second = buffer_new(DEVICE, 300);
            MPI_Request request;
            MPI_Message message;
            MPI_Irecv(first.at, 300, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &request);
            MPI_Status status = probe(how, ranks - 1, 6, &message);
            CHECK_STATUS(status, ranks - 1, 6, 200);
            if (how < MPROBE)
                MPI_Recv(second.at, 300, MPI_BYTE, ranks - 1, 6, WORLD, MPI_STATUS_IGNORE);
            else
                MPI_Mrecv(second.at, 300, MPI_BYTE, &message, MPI_STATUS_IGNORE);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
            CHECK_PATTERN(first, 1, 100);
            CHECK_PATTERN(second, 2, 200);
            buffer_free(first);
            buffer_free(second);
        }
    }
}

/* Same ranks and same tag: only the communicator tells these apart. Then the largest tag. */
static void communicators_and_tags(void) {
    enum { COMMS = 5 };
    MPI_Comm comms[COMMS];
    int *largest_tag, found, last = ranks - 1;
    MPI_Comm_get_attr(WORLD, MPI_TAG_UB, &largest_tag, &found);
    for (int i = 0; i < COMMS; i++)
        MPI_Comm_dup(i < 2 ? WORLD : comms[i - 2], &comms[i]);
    for (int i = 0; rank == last && i < COMMS; i++)
        send_pattern(DEVICE, 10 + i, i, 0, *largest_tag, comms[i]);
    for (int i = COMMS - 1; rank == 0 && i >= 0; i--)
        receive_pattern(DEVICE, 10 + i, i, last, *largest_tag, comms[i]);
    for (int i = 0; i < COMMS; i++)
        MPI_Comm_free(&comms[i]);
}

/* An empty message that is sent and received with no buffer at all, between device messages. */
static void empty_messages_without_buffers(void) {
    int last = ranks - 1;
    for (int i = 0; i < 6; i++) {
        MPI_Status status;
        if (rank == last) {
            send_pattern(DEVICE, 64, i, 0, 0, WORLD);
            MPI_Send(NULL, 0, MPI_INT, 0, 0, WORLD);
        } else if (rank == 0) {
            receive_pattern(DEVICE, 64, i, last, 0, WORLD);
            MPI_Recv(NULL, 0, MPI_INT, last, 0, WORLD, &status);
            CHECK_STATUS(status, last, 0, 0);
        }
    }
}

int main(void) {
    test_start(MPI_THREAD_SINGLE);
    warm_up();
    RUN(probes);
    RUN(completed_backwards);
    RUN(matched_and_received_backwards);
    RUN(probe_behind_a_pending_receive);
    RUN(communicators_and_tags);
    RUN(empty_messages_without_buffers);
    return test_finish();
}
