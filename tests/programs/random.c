/* Random point-to-point programs:  random FIRST_SEED PROGRAMS
 *
 * Every rank draws the same plan: messages, receives and one order for all their steps. A step may block only
 * on what comes earlier in that order, so no plan deadlocks, and a wildcard source is used only where one
 * sender fits, so MPI's rules fix every match. Each plan runs on host memory and then on random kinds of
 * memory; both runs must give the plan's data and statuses. */
#include "p2p.h"
#include "random_comm.h"

enum { CHANNELS = 7, FIXED_CHANNELS = 2, MOST_MESSAGES = 60, BYTES_PER_PLAN = 2 << 20, SLAB = 6 << 20 };
enum receive { RECV, PROBED, MATCHED, IMATCHED, IRECV, RECV_INIT, RECEIVES };

typedef struct {
    int channel, from, to, tag, bytes;
    int receive_source, receive_tag, room; /* world rank and tag, or wildcards */
    int planned, started[2];               /* indexed by side */
} message;

enum side { SENDER, RECEIVER };

typedef struct {
    const message *message;
    enum side side;
    buffer buffer;
    MPI_Request request;
} operation;

static channel channels[CHANNELS];
static message messages[MOST_MESSAGES], *receive_order[MOST_MESSAGES];
static int message_count;
static operation pending[2 * MOST_MESSAGES];
static int pending_count;
static buffer slabs[KINDS];
static size_t slab_used[KINDS];

static void renew_a_channel(uint64_t *shared, enum maker maker) {
    int slot = FIXED_CHANNELS + random_below(shared, CHANNELS - FIXED_CHANNELS);
    int parent = random_below(shared, 2) ? 0 : random_below(shared, CHANNELS);
    MPI_Comm comm = make_communicator(channels[parent].comm, maker, random_next(shared));
    if (channels[slot].comm != MPI_COMM_NULL)
        MPI_Comm_free(&channels[slot].comm);
    channels[slot] = channel_of(comm);
    MPI_Barrier(WORLD);
}

/* Few tags, ranks and communicators, so that messages often compete for a receive. */
static void plan_messages(uint64_t *shared) {
    const int tags[] = {0, 1, 1 + 256, 32767};
    int tag_count = 1 + random_below(shared, LENGTH(tags)), budget = BYTES_PER_PLAN;
    int busy_channel = random_below(shared, CHANNELS), busy_rank = random_below(shared, ranks);
    message_count = 0;
    for (int tries = 1 + random_below(shared, MOST_MESSAGES); tries > 0; tries--) {
        message m = {0};
        m.channel = random_below(shared, 2) ? busy_channel : (int)random_below(shared, CHANNELS);
        m.from = random_below(shared, ranks);
        m.to = random_below(shared, 2) ? busy_rank : (int)random_below(shared, ranks);
        m.tag = tags[random_below(shared, tag_count)];
        m.bytes = random_below(shared, 5) ? random_below(shared, 2 << random_below(shared, 18)) : 0;
        if (channels[m.channel].name[m.from][m.to] != MPI_UNDEFINED && (budget -= m.bytes) >= 0)
            messages[message_count++] = m;
    }
}

/* The message that this receive would match, or NULL if several senders compete for it. */
static message *match(const message *like, int source, int tag) {
    message *first = NULL;
    for (message *m = messages; m < messages + message_count; m++) {
        if (m->planned || m->channel != like->channel || m->to != like->to)
            continue;
        if ((source != MPI_ANY_SOURCE && m->from != source) || (tag != MPI_ANY_TAG && m->tag != tag))
            continue;
        if (first && first->from != m->from)
            return NULL;
        first = first ? first : m;
    }
    return first;
}

static void plan_receives(uint64_t *shared) {
    for (int planned = 0; planned < message_count;) {
        const message *like = &messages[random_below(shared, message_count)];
        int source = random_below(shared, 3) ? like->from : MPI_ANY_SOURCE;
        int tag = random_below(shared, 3) ? like->tag : MPI_ANY_TAG;
        message *m = match(like, source, tag);
        if (m) {
            m->planned = 1;
            m->receive_source = source;
            m->receive_tag = tag;
            m->room = m->bytes + (random_below(shared, 2) ? 0 : random_below(shared, 5000));
            receive_order[planned++] = m;
        }
    }
}

/* Buffers lie side by side in a slab, with only their guards between them. */
static buffer carve(uint64_t *own, int on_host, int bytes) {
    enum kind kind = random_below(own, 2) ? DEVICE : random_below(own, KINDS);
    kind = on_host ? HOST : kind;
    buffer b = slabs[kind];
    b.at += slab_used[kind] + GUARD_BYTES;
    b.bytes = bytes;
    slab_used[kind] += bytes + 2 * GUARD_BYTES;
    if (random_below(own, 2))
        slab_used[kind] = (slab_used[kind] + 255) / 256 * 256;
    CHECK(slab_used[kind] <= SLAB);
    buffer_clear(b);
    return b;
}

static uint64_t data_seed;

static uint64_t seed_of(const message *m) { return data_seed + (m - messages); }

static void check_envelope(const message *m, MPI_Status status) {
    CHECK_STATUS(status, channels[m->channel].name[m->to][m->from], m->tag, m->bytes);
}

static void finished(const operation *op, MPI_Status status) {
    if (op->side == RECEIVER) {
        check_envelope(op->message, status);
        CHECK_PATTERN(op->buffer, seed_of(op->message), op->message->bytes);
    }
    buffer_clear(op->buffer);
}

static void start_send(uint64_t *own, int on_host, const message *m) {
    const channel *c = &channels[m->channel];
    operation op = {m, SENDER, carve(own, on_host, m->bytes), MPI_REQUEST_NULL};
    enum mode mode = random_below(own, 2) ? STANDARD : random_below(own, READY);
    enum form form = random_below(own, FORMS);
    if (form == BLOCKING && !m->started[RECEIVER])
        form = NONBLOCKING;
    buffer_fill(op.buffer, seed_of(m));
    op.request = send_as(mode, form, op.buffer.at, m->bytes, c->name[m->from][m->to], m->tag, c->comm);
    if (form == PERSISTENT)
        MPI_Start(&op.request);
    if (form == BLOCKING)
        buffer_clear(op.buffer);
    else
        pending[pending_count++] = op;
}

static void start_receive(uint64_t *own, int on_host, const message *m) {
    const channel *c = &channels[m->channel];
    operation op = {m, RECEIVER, carve(own, on_host, m->room), MPI_REQUEST_NULL};
    int source = m->receive_source == MPI_ANY_SOURCE ? MPI_ANY_SOURCE : c->name[m->to][m->from];
    enum receive how = m->started[SENDER] ? random_below(own, RECEIVES) : IRECV + random_below(own, 2);
    MPI_Message matched;
    MPI_Status status;
    if (how == PROBED)
        MPI_Probe(source, m->receive_tag, c->comm, &status);
    if (how == MATCHED || how == IMATCHED)
        MPI_Mprobe(source, m->receive_tag, c->comm, &matched, &status);
    if (how == PROBED || how == MATCHED || how == IMATCHED)
        check_envelope(m, status);
    switch (how) {
    case RECV:
    case PROBED: MPI_Recv(op.buffer.at, m->room, MPI_BYTE, source, m->receive_tag, c->comm, &status); break;
    case MATCHED: MPI_Mrecv(op.buffer.at, m->room, MPI_BYTE, &matched, &status); break;
    case IMATCHED: MPI_Imrecv(op.buffer.at, m->room, MPI_BYTE, &matched, &op.request); break;
    case IRECV: MPI_Irecv(op.buffer.at, m->room, MPI_BYTE, source, m->receive_tag, c->comm, &op.request); break;
    default:
        MPI_Recv_init(op.buffer.at, m->room, MPI_BYTE, source, m->receive_tag, c->comm, &op.request);
        MPI_Start(&op.request);
    }
    if (how < IMATCHED)
        finished(&op, status);
    else
        pending[pending_count++] = op;
}

/* Completes some of the operations whose other side has started, in random order. */
static void complete(uint64_t *dice) {
    operation *chosen[LENGTH(pending)];
    MPI_Request requests[LENGTH(pending)];
    MPI_Status statuses[LENGTH(pending)];
    int done[LENGTH(pending)], count = 0, kept = 0;
    for (operation *op = pending; op < pending + pending_count; op++)
        if (op->message->started[!op->side] && random_below(dice, 3)) {
            int place = random_below(dice, ++count);
            chosen[count - 1] = op;
            chosen[count - 1] = chosen[place];
            chosen[place] = op;
        }
    if (!count)
        return;
    for (int i = 0; i < count; i++)
        requests[i] = chosen[i]->request;
    enum completion how = random_below(dice, COMPLETIONS);
    int completed = complete_some(how, count, requests, done, statuses);
    for (int i = 0; i < completed; i++) {
        MPI_Request *request = &requests[done[i]];
        finished(chosen[done[i]], statuses[i]);
        if (how == GET_STATUS)
            MPI_Wait(request, MPI_STATUS_IGNORE);
        if (*request != MPI_REQUEST_NULL)
            MPI_Request_free(request);
        chosen[done[i]]->message = NULL;
    }
    for (int i = 0; i < pending_count; i++)
        if (pending[i].message)
            pending[kept++] = pending[i];
    pending_count = kept;
}

static void run_plan(uint64_t shared, int on_host) {
    /* What a completion draws depends on timing, so it has a sequence of its own. */
    uint64_t own = shared + 1 + rank, dice = ~own;
    int sent = 0, posted = 0, send_bias = 1 + random_below(&shared, 7);
    memset(slab_used, 0, sizeof slab_used);
    data_seed += MOST_MESSAGES;
    for (int i = 0; i < message_count; i++)
        messages[i].started[SENDER] = messages[i].started[RECEIVER] = 0;
    while (sent < message_count || posted < message_count) {
        int sending = posted == message_count || (sent < message_count && (int)random_below(&shared, 8) < send_bias);
        message *m = sending ? &messages[sent++] : receive_order[posted++];
        if (rank == (sending ? m->from : m->to))
            (sending ? start_send : start_receive)(&own, on_host, m);
        m->started[sending ? SENDER : RECEIVER] = 1;
        if (!random_below(&dice, 8))
            complete(&dice);
    }
    while (pending_count)
        complete(&dice);
    MPI_Barrier(WORLD);
}

int main(int argc, char **argv) {
    test_start(MPI_THREAD_SINGLE);
    CHECK(argc == 3 && ranks <= MOST_RANKS);
    int first = atoi(argv[1]), programs = atoi(argv[2]);
    for (enum kind kind = 0; kind < KINDS; kind++)
        slabs[kind] = buffer_new(kind, SLAB);
    for (int i = 0; i < CHANNELS; i++)
        channels[i] = channel_of(i == 0 ? WORLD : i == 1 ? MPI_COMM_SELF : MPI_COMM_NULL);
    for (int seed = first; seed < first + programs; seed++) {
        uint64_t shared = seed;
        doing("seed %d, making communicator %d", seed, seed % MAKERS);
        renew_a_channel(&shared, seed % MAKERS);
        plan_messages(&shared);
        plan_receives(&shared);
        for (int on_host = 1; on_host >= 0; on_host--) {
            doing("seed %d on %s memory", seed, on_host ? "host" : "mixed");
            attach(2 * BYTES_PER_PLAN);
            run_plan(shared, on_host);
            detach();
        }
    }
    for (int i = FIXED_CHANNELS; i < CHANNELS; i++)
        if (channels[i].comm != MPI_COMM_NULL)
            MPI_Comm_free(&channels[i].comm);
    for (enum kind kind = 0; kind < KINDS; kind++)
        buffer_free(slabs[kind]);
    return test_finish();
}
