/* Random collectives on every kind of memory, against the same call on host memory. Gaps and guards are
 * compared too.  collective_random FIRST_SEED ROUNDS [NAME] */
#include "by_name.h"
#include "collective_comms.h"
#include "operations.h"
#include <ctype.h>

/* Asked at run time, since a test pack's build for Open MPI 4 runs on 5 too. */
#define PERSISTENT_IS_EXTENSION mpi_is("Open MPI v4")

/* Open MPI crashes if the type of a pending collective is freed, on host memory too. */
#ifdef OPEN_MPI
#define KEEPS_TYPES_IN_USE 0
#else
#define KEEPS_TYPES_IN_USE 1
#endif

enum shape { ONE, EACH, V, W };
enum role { EVERYONE, TO_ROOT, FROM_ROOT, NEIGHBOURS };
enum form { BLOCKING, NONBLOCKING, PERSISTENT };

static const struct collective {
    const char *name;
    enum role role;
    enum shape send, receive;
    int reduces;
} collectives[] = {
    {"Bcast", FROM_ROOT, ONE, ONE, 0},
    {"Gather", TO_ROOT, ONE, EACH, 0},
    {"Gatherv", TO_ROOT, ONE, V, 0},
    {"Scatter", FROM_ROOT, EACH, ONE, 0},
    {"Scatterv", FROM_ROOT, V, ONE, 0},
    {"Allgather", EVERYONE, ONE, EACH, 0},
    {"Allgatherv", EVERYONE, ONE, V, 0},
    {"Alltoall", EVERYONE, EACH, EACH, 0},
    {"Alltoallv", EVERYONE, V, V, 0},
    {"Alltoallw", EVERYONE, W, W, 0},
    {"Neighbor_allgather", NEIGHBOURS, ONE, EACH, 0},
    {"Neighbor_allgatherv", NEIGHBOURS, ONE, V, 0},
    {"Neighbor_alltoall", NEIGHBOURS, EACH, EACH, 0},
    {"Neighbor_alltoallv", NEIGHBOURS, V, V, 0},
    {"Neighbor_alltoallw", NEIGHBOURS, W, W, 0},
    {"Reduce", TO_ROOT, ONE, ONE, 1},
    {"Allreduce", EVERYONE, ONE, ONE, 1},
    {"Allreduce", EVERYONE, ONE, ONE, 1},
    {"Scan", EVERYONE, ONE, ONE, 1},
    {"Exscan", EVERYONE, ONE, ONE, 1},
    {"Reduce_scatter_block", EVERYONE, EACH, ONE, 1},
    {"Reduce_scatter", EVERYONE, V, ONE, 1},
};

/* One buffer argument. */
typedef struct {
    enum shape shape;
    int significant, parts;
    int counts[MOST_PARTS], places[MOST_PARTS];
    MPI_Aint wide_counts[MOST_PARTS], wide_places[MOST_PARTS];
    MPI_Datatype types[MOST_PARTS];
    twins data;
} argument;

static struct {
    struct collective is;
    team team;
    uint64_t seed, own_dice;
    enum form form;
    basic basic;
    operation operation;
    int unit; /* basic elements in one element of each type */
    int derived, on_device, most, in_place, root, is_root, has_part;
    argument send, receive;
    MPI_Datatype made[2 * MOST_PARTS];
    int made_count;
} now;

static MPI_Op composition;
static MPI_Datatype affine;

static int is(const char *name) { return !strcmp(now.is.name, name); }
static size_t own_below(size_t limit) { return random_below(&now.own_dice, limit); }

/* What world rank `from` sends to `to`. Both can work it out. */
static int count_between(int from, int to) {
    int by_sender = now.is.receive >= V, by_receiver = now.is.send >= V;
    if (now.in_place && by_sender && by_receiver && from > to)
        return count_between(to, from);
    if (!by_sender && !by_receiver)
        return now.most;
    uint64_t dice = now.seed * 256 + by_sender * (from + 1) * 16 + by_receiver * (to + 1);
    return random_below(&dice, 6) ? random_below(&dice, now.most + 1) : 0;
}

static MPI_Datatype random_type(void) {
    MPI_Datatype type, inner, basic = now.basic.type;
    MPI_Aint extent = extent_of(basic);
    if (!now.derived || (now.unit == 1 && own_below(2)))
        return basic;
    switch (own_below(4)) {
    case 0: MPI_Type_contiguous(now.unit, basic, &type); break;
    case 1: MPI_Type_vector(now.unit, 1, 2, basic, &type); break;
    case 2: MPI_Type_create_indexed_block(now.unit, 1, (int[]){4, 1, 2}, basic, &type); break;
    default:
        MPI_Type_contiguous(now.unit, basic, &inner);
        MPI_Type_create_resized(inner, -extent, (now.unit + 2) * extent, &type);
        MPI_Type_free(&inner);
    }
    return now.made[now.made_count++] = committed(type);
}

static void fill(argument *a) {
    if (!a->significant)
        return;
    buffer_fill(a->data.host, random_next(&now.own_dice));
    if (now.is.reduces)
        make_operands(a->data.host.at, a->data.host.bytes, now.basic, now.operation.op);
    buffer_write(a->data.tested, 0, a->data.host.at, a->data.host.bytes);
}

/* Places the parts: in a row, or shuffled with gaps, some of them wide, from a negative displacement on. */
static void lay_out(argument *a) {
    int order[MOST_PARTS], scattered = a->shape >= V && !now.is.reduces && own_below(2);
    MPI_Aint next = scattered ? -(MPI_Aint)own_below(3) * 16 : 0, lowest = 0, highest = 0;
    for (int i = 0; i < a->parts; i++) {
        int other = scattered ? (int)own_below(i + 1) : i;
        order[i] = i;
        order[i] = order[other];
        order[other] = i;
    }
    for (int n = 0; n < a->parts; n++) {
        int i = order[n];
        MPI_Aint extent = extent_of(a->types[i]), step = a->shape == W ? 1 : extent, start;
        MPI_Aint length = span_of(a->types[i], a->counts[i], &start);
        if (scattered && own_below(2))
            next += own_below(8) ? 16 : (MPI_Aint)(256 * KiB) / step;
        if (a->shape == W && length)
            next -= start;
        a->wide_counts[i] = a->counts[i];
        a->wide_places[i] = a->places[i] = next;
        start += next * step;
        lowest = length && start < lowest ? start : lowest;
        highest = length && start + length > highest ? start + length : highest;
        next = a->shape != W ? next + a->counts[i] : length ? start + length : next;
    }
    enum kind kind = now.on_device ? DEVICE + own_below(4) : own_below(KINDS);
    size_t skew = own_below(4) ? 0 : now.basic.family == AFFINE ? 4 : extent_of(now.basic.type);
    a->data.lowest = lowest;
    a->data.tested = buffer_new_skewed(kind, highest - lowest, skew);
    a->data.host = buffer_new(HOST, highest - lowest);
    fill(a);
}

static argument make_argument(enum shape shape, int sends, int significant) {
    const team *t = &now.team;
    argument a = {.shape = shape, .significant = significant};
    a.parts = shape == ONE ? 1 : now.is.reduces ? t->size : sends ? t->outs : t->ins;
    a.types[0] = significant ? random_type() : MPI_DATATYPE_NULL;
    if (!significant)
        return a;
    a.counts[0] = now.most;
    for (int i = 0; i < a.parts; i++) {
        int peer = sends ? t->destinations[i] : t->sources[i];
        a.counts[i] = sends ? count_between(rank, peer) : count_between(peer, rank);
        a.types[i] = shape == W && i ? random_type() : a.types[0];
    }
    lay_out(&a);
    return a;
}

static word address(const argument *a, int tested) {
    if (!a->significant)
        return 16;
    return (word)(tested ? a->data.tested : a->data.host).at - a->data.lowest;
}

static void push_counts(words *list, const argument *a, int large) {
    if (a->shape < V)
        PUSH(*list, a->counts[0]);
    else
        PUSH(*list, !a->significant ? NULL : large ? (void *)a->wide_counts : a->counts);
}

static void push_argument(words *list, const argument *a, int in_place, int tested, int large) {
    int wide = large || (a->shape == W && now.is.role == NEIGHBOURS);
    PUSH(*list, in_place ? (word)MPI_IN_PLACE : address(a, tested));
    push_counts(list, a, large);
    if (a->shape >= V)
        PUSH(*list, !a->significant ? NULL : wide ? (void *)a->wide_places : a->places);
    PUSH(*list, a->shape != W ? (word)a->types[0] : a->significant ? (word)a->types : 0);
}

/* The reference is the blocking `int` form. */
static MPI_Request call(int tested) {
    enum form form = tested ? now.form : BLOCKING;
    int extension = form == PERSISTENT && PERSISTENT_IS_EXTENSION, large = tested && !extension && !own_below(3);
    int in_place = now.in_place && (now.is.role == EVERYONE || now.is_root);
    char name[64];
    snprintf(name, sizeof name, "MPI%s_%s%c%s%s_c", extension ? "X" : "", form == NONBLOCKING ? "I" : "",
             form == NONBLOCKING ? tolower(*now.is.name) : *now.is.name, now.is.name + 1,
             form == PERSISTENT ? "_init" : "");
    large = large && function_named(name);
    name[strlen(name) - (large ? 0 : 2)] = 0;
    doing("seed %llu: %s%s on %s, root %d, %s %s%s, up to %d", (unsigned long long)now.seed, name,
          in_place ? " in place" : "", now.team.name, now.root, now.operation.name, now.basic.name,
          now.derived ? " derived" : "", now.most);

    words list = {0};
    MPI_Request request = MPI_REQUEST_NULL;
    if (now.is.reduces) {
        PUSH(list, in_place ? (word)MPI_IN_PLACE : address(&now.send, tested));
        PUSH(list, address(in_place ? &now.send : &now.receive, tested));
        if (now.is.send == ONE)
            PUSH(list, now.most);
        else
            push_counts(&list, &now.send, large);
        PUSH(list, now.basic.type);
        PUSH(list, now.operation.op);
    } else if (is("Bcast")) {
        push_argument(&list, now.is_root ? &now.send : &now.receive, 0, tested, large);
    } else {
        push_argument(&list, &now.send, in_place && now.is.role != FROM_ROOT, tested, large);
        push_argument(&list, &now.receive, in_place && now.is.role == FROM_ROOT, tested, large);
    }
    if (now.is.role == TO_ROOT || now.is.role == FROM_ROOT)
        PUSH(list, now.root);
    PUSH(list, now.team.comm);
    if (form == PERSISTENT)
        PUSH(list, MPI_INFO_NULL);
    PUSH(list, &request);
    CHECK_EQ(call_by_name(name, list), MPI_SUCCESS);
    return request;
}

static void choose_root(uint64_t dice) {
    const team *t = &now.team;
    int root_side = dice / 16 % 2;
    now.has_part = !t->inter || rank % 2 != root_side;
    now.root = dice % (now.has_part && t->inter ? t->ins : t->size);
    now.is_root = now.root == t->own && (!t->inter || !now.has_part);
    if (!now.has_part)
        now.root = now.is_root ? MPI_ROOT : MPI_PROC_NULL;
}

/* The MPI gets these wrong, crashes or hangs on host memory, without the library. */
static int is_beyond_this_mpi(void) {
    int is_alone = now.team.size == 1 && !now.team.inter;
    if (mpi_is("Open MPI") && now.form != BLOCKING)
        return (is("Alltoallw") && is_alone) || (now.form == PERSISTENT && now.in_place && (is("Alltoallv") || is("Alltoallw")));
    if (mpi_is("MVAPICH"))
        return now.form == PERSISTENT && is("Scatter");
    if (!mpi_is("MPICH Version:\t4.0"))
        return 0;
    return (now.form == PERSISTENT && (is("Gather") || is("Scatter") || is("Allgather"))) ||
           (is("Allgatherv") && is_alone) ||
           (is("Reduce") && now.in_place && now.root != 0) ||
           (is("Neighbor_alltoallw") && !strcmp(now.team.name, "a cascade"));
}

static void choose(uint64_t seed) {
    uint64_t dice = seed;
    memset(&now, 0, sizeof now);
    now.seed = seed;
    now.own_dice = seed * 16 + rank + 1;
    now.is = collectives[seed % LENGTH(collectives)];
    int may_be_inter = !strstr(now.is.name, "can") && !strstr(now.is.name, "Reduce_");
    int teams = may_be_inter || ranks == 1 ? plain_team_count : plain_team_count - 1;
    now.team = now.is.role == NEIGHBOURS ? neighbourhoods[random_below(&dice, LENGTH(neighbourhoods))]
                                         : plain_teams[random_below(&dice, teams + 1) % teams];
    now.form = random_below(&dice, 4) % 3;
    now.on_device = random_below(&dice, 3);
    now.in_place = !now.team.inter && now.is.role != NEIGHBOURS && !is("Bcast") && !random_below(&dice, 3);
    now.derived = !now.is.reduces && !random_below(&dice, 3);
    now.unit = now.derived ? 1 + random_below(&dice, 3) : 1;
    /* MPIs copy the padding in these types or not, as it suits them. */
    do
        now.basic = random_basic(&dice);
    while ((now.basic.family == PAIR || now.basic.type == MPI_LONG_DOUBLE) && !now.is.reduces);
    now.operation = now.is.reduces ? random_operation(now.basic.family, &dice) : (operation){"of", MPI_OP_NULL};
    if (now.is.reduces && !random_below(&dice, 6)) {
        now.basic = (basic){"affine maps", affine, AFFINE};
        now.operation = (operation){"composition", composition};
    }
    static const int limits[] = {2, 5, 40, 40, 700, 700, 9000, 9000, 70000};
    now.most = random_below(&dice, limits[random_below(&dice, LENGTH(limits) - now.derived)] + 1);
    choose_root(random_next(&dice));

    int sends = now.is.role == FROM_ROOT ? now.is_root : now.is.role != TO_ROOT || now.has_part;
    int receives = now.is.role == TO_ROOT ? now.is_root : now.is.role != FROM_ROOT || now.has_part;
    int in_place = now.in_place && (now.is.role == EVERYONE || now.is_root);
    int in_send = now.is.reduces || now.is.role == FROM_ROOT;
    receives &= !(in_place && in_send) && !(is("Bcast") && now.is_root);
    now.send = make_argument(now.is.send, 1, sends && !(in_place && !in_send));
    now.receive = make_argument(now.is.receive, 0, receives);
    /* MPICH checks these arguments on every rank. */
    if (is("Bcast") && !now.receive.significant)
        now.receive.types[0] = now.basic.type;
}

static void compare(argument *a) {
    if (!a->significant)
        return;
    /* What follows the result is undefined. */
    if (now.in_place && strstr(now.is.name, "Reduce_")) {
        size_t result = a->counts[now.team.own] * extent_of(a->types[0]);
        if (result < a->data.host.bytes)
            buffer_read(a->data.tested, result, a->data.host.at + result, a->data.host.bytes - result);
    }
    CHECK_BUFFER(a->data.tested, a->data.host.at, a->data.host.bytes);
}

static void free_types(void) {
    while (now.made_count)
        MPI_Type_free(&now.made[--now.made_count]);
}

static void play(void) {
    MPI_Request request = now.form == PERSISTENT ? call(1) : MPI_REQUEST_NULL;
    for (int start = now.form == PERSISTENT ? 2 : 1; start--;) {
        fill(&now.send);
        fill(&now.receive);
        call(0);
        if (now.form == PERSISTENT)
            MPI_Start(&request);
        else
            request = call(1);
        if (!start && KEEPS_TYPES_IN_USE)
            free_types();
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        compare(&now.send);
        compare(&now.receive);
    }
    if (now.form == PERSISTENT)
        MPI_Request_free(&request);
    free_types();
}

int main(int argc, char **argv) {
    test_start(MPI_THREAD_SINGLE);
    CHECK(argc > 2 && 2 * ranks <= MOST_PARTS);
    make_teams();
    MPI_Op_create(compose, 0, &composition);
    MPI_Type_vector(2, 1, 2, MPI_UNSIGNED, &affine);
    MPI_Type_commit(&affine);
    for (int seed = atoi(argv[1]); seed < atoi(argv[1]) + atoi(argv[2]); seed++) {
        if (argc > 3 && strcmp(argv[3], collectives[seed % LENGTH(collectives)].name))
            continue;
        choose(seed);
        if (!is_beyond_this_mpi())
            play();
        for (argument *a = &now.send; a; a = a == &now.send ? &now.receive : NULL) {
            if (a->significant) {
                buffer_free(a->data.tested);
                buffer_free(a->data.host);
            }
        }
    }
    MPI_Type_free(&affine);
    MPI_Op_free(&composition);
    free_teams();
    return test_finish();
}
