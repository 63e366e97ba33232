/* One-sided communication with every kind of memory at the origin and in the window. Each rank works on the
 * next one's window.  one_sided [attach] */
#include "by_name.h"

/* Open MPI 4.1 fetches garbage in MPI_Get_accumulate with derived types, on host memory too. */
#if defined OMPI_MAJOR_VERSION && OMPI_MAJOR_VERSION < 5
#define FETCHES_DERIVED_TYPES 0
#else
#define FETCHES_DERIVED_TYPES 1
#endif

enum { SLOTS = 30000, WORD = sizeof(unsigned) };
enum sync { FENCE, PSCW, UNLOCK, UNLOCK_ALL, FLUSH, FLUSH_ALL, FLUSH_LOCAL, FLUSH_LOCAL_ALL, WAIT, SYNCS };

static const struct operation {
    const char *name;
    int sends, fetches, accumulates, is_single, has_request;
} operations[] = {
    {"Put", 1, 0, 0, 0, 0},            {"Rput", 1, 0, 0, 0, 1},
    {"Get", 0, 1, 0, 0, 0},            {"Rget", 0, 1, 0, 0, 1},
    {"Accumulate", 1, 0, 1, 0, 0},     {"Raccumulate", 1, 0, 1, 0, 1},
    {"Get_accumulate", 1, 1, 1, 0, 0}, {"Rget_accumulate", 1, 1, 1, 0, 1},
    {"Fetch_and_op", 1, 1, 1, 1, 0},   {"Compare_and_swap", 1, 1, 0, 1, 0},
};

static int next, previous;
static MPI_Group next_group, previous_group;

static MPI_Win window_over(char *at, size_t bytes, int unit) {
    MPI_Win window;
    MPI_Win_create(at, bytes, unit, MPI_INFO_NULL, WORLD, &window);
    return window;
}

static void *image_of(size_t bytes, uint64_t seed) {
    void *image = host_new(bytes);
    pattern(image, bytes, seed);
    return image;
}

static void open_epoch(enum sync sync, MPI_Win window) {
    if (sync == FENCE) {
        MPI_Win_fence(0, window);
    } else if (sync == PSCW) {
        MPI_Win_post(previous_group, 0, window);
        MPI_Win_start(next_group, 0, window);
    } else {
        MPI_Barrier(WORLD);
        sync == UNLOCK ? MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, window) : MPI_Win_lock_all(0, window);
    }
}

/* After this the origin's buffers are the program's again. */
static void complete_at_origin(enum sync sync, MPI_Win window, MPI_Request *request) {
    switch (sync) {
    case FENCE: MPI_Win_fence(MPI_MODE_NOSUCCEED, window); break;
    case PSCW: MPI_Win_complete(window); break;
    case UNLOCK: MPI_Win_unlock(next, window); break;
    case UNLOCK_ALL: MPI_Win_unlock_all(window); break;
    case FLUSH: MPI_Win_flush(next, window); break;
    case FLUSH_ALL: MPI_Win_flush_all(window); break;
    case FLUSH_LOCAL: MPI_Win_flush_local(next, window); break;
    case FLUSH_LOCAL_ALL: MPI_Win_flush_local_all(window); break;
    default: MPI_Wait(request, MPI_STATUS_IGNORE);
    }
}

static void complete_at_target(enum sync sync, MPI_Win window, int polls) {
    if (sync == PSCW && !polls)
        MPI_Win_wait(window);
    for (int done = 0; sync == PSCW && polls && !done;)
        MPI_Win_test(window, &done);
    if (sync > UNLOCK_ALL)
        MPI_Win_unlock_all(window);
    if (sync >= UNLOCK)
        MPI_Barrier(WORLD);
}

/* Adds the count and the type for `count` words that lie `stride` words apart. */
static MPI_Datatype push_shape(words *list, int count, int stride) {
    MPI_Datatype type = MPI_UNSIGNED;
    if (stride > 1) {
        MPI_Type_vector(count, 1, stride, MPI_UNSIGNED, &type);
        MPI_Type_commit(&type);
    }
    PUSH(*list, stride > 1 ? 1 : count);
    PUSH(*list, type);
    return type;
}

static void play(struct operation is, enum sync sync, buffer memory, MPI_Win window, uint64_t seed) {
    uint64_t dice = seed;
    int count = is.is_single ? 1 : (int[]){1, 7, 300, SLOTS / 2 - 8}[random_below(&dice, 4)];
    int strides = is.is_single || (is.sends && is.fetches && !FETCHES_DERIVED_TYPES) ? 1 : 2;
    int own_stride = 1 + random_below(&dice, strides), place = random_below(&dice, 8);
    int far_stride = 1 + random_below(&dice, strides), large = random_below(&dice, 2);
    int swaps = is.is_single && !is.accumulates, matches = !swaps || random_below(&dice, 3);
    MPI_Op op = (MPI_Op[]){MPI_SUM, MPI_REPLACE, MPI_NO_OP}[is.accumulates ? random_below(&dice, 2 + is.fetches) : 1];
    enum kind kinds[2];
    for (int i = 0; i < 2; i++)
        kinds[i] = random_below(&dice, 2) ? DEVICE : random_below(&dice, KINDS);
    doing("%s, sync %d, %d words, strides %d and %d, from %s, to %s, window of %s memory", is.name, sync, count,
          own_stride, far_stride, kind_name(kinds[0]), kind_name(kinds[1]), kind_name(memory.kind));

    size_t bytes = count * own_stride * WORD;
    uint64_t in_window = seed * 64, in_origin = in_window + 32;
    unsigned *here = image_of(memory.bytes, in_window + rank), *there = image_of(memory.bytes, in_window + next);
    unsigned *arriving = image_of(bytes, in_origin + previous), *fetched = image_of(bytes, seed);
    for (int i = 0; i < count; i++) {
        unsigned *slot = &here[place + i * far_stride];
        if (is.sends && matches && op != MPI_NO_OP)
            *slot = arriving[i * own_stride] + (op == MPI_SUM ? *slot : 0);
        if (is.fetches)
            fetched[i * own_stride] = there[place + i * far_stride];
    }
    buffer origin = buffer_filled(kinds[0], bytes, in_origin + rank), result = buffer_filled(kinds[1], bytes, seed);
    buffer compared = buffer_new(DEVICE, WORD);
    buffer_write(compared, 0, &(unsigned){there[place] + !matches}, WORD);
    buffer_fill(memory, in_window + rank);

    words list = {0};
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Datatype types[] = {MPI_UNSIGNED, MPI_UNSIGNED, MPI_UNSIGNED};
    for (int i = !is.sends; i <= is.fetches; i++) {
        PUSH(list, i ? result.at : origin.at);
        if (swaps && !i)
            PUSH(list, compared.at);
        if (!is.is_single)
            types[i] = push_shape(&list, count, own_stride);
    }
    if (is.is_single)
        PUSH(list, MPI_UNSIGNED);
    PUSH(list, next);
    PUSH(list, place);
    if (!is.is_single)
        types[2] = push_shape(&list, count, far_stride);
    if (is.accumulates)
        PUSH(list, op);
    PUSH(list, window);
    PUSH(list, &request);

    open_epoch(sync, window);
    CHECK_EQ(call_sized(is.name, large, list), MPI_SUCCESS);
    complete_at_origin(sync, window, &request);
    /* On host memory, MPICH 4.0 completes the request of a type with gaps too early. */
    if (sync == WAIT && (origin.kind < DEVICE || result.kind < DEVICE))
        MPI_Win_flush_local(next, window);
    CHECK_BUFFER(result, fetched, bytes);
    CHECK_PATTERN(origin, in_origin + rank, bytes);
    buffer_clear(origin);
    buffer_clear(result);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    complete_at_target(sync, window, random_below(&dice, 2));
    CHECK_BUFFER(memory, here, memory.bytes);
    /* A result lands once, however many calls complete it. */
    CHECK_BUFFER(result, "", 0);

    for (int i = 0; i < LENGTH(types); i++)
        if (types[i] != MPI_UNSIGNED)
            MPI_Type_free(&types[i]);
    buffer_free(origin), buffer_free(result), buffer_free(compared);
    free(here), free(there), free(arriving), free(fetched);
}

/* Every pair of operation and synchronisation in device memory, and a sample in the other kinds. */
static void every_operation(void) {
    uint64_t seed = 0;
    for (enum kind kind = HOST; kind < KINDS; kind++) {
        buffer memory = buffer_new(kind, SLOTS * WORD);
        MPI_Win window = window_over(memory.at, memory.bytes, WORD);
        for (int i = 0; i < LENGTH(operations); i++)
            for (enum sync sync = 0; sync < SYNCS; sync++)
                if ((operations[i].has_request ? sync >= UNLOCK : sync != WAIT) &&
                    (kind == DEVICE || (i + sync + kind) % 5 == 0))
                    play(operations[i], sync, memory, window, ++seed);
        MPI_Win_free(&window);
        buffer_free(memory);
    }
}

/* The owner stores to every other byte while a peer puts the bytes between, across a megabyte boundary. */
static void interleaved_bytes(void) {
    enum { PAIRS = 200, FIRST = MiB - PAIRS };
    buffer memory = buffer_filled(DEVICE, 2 * MiB + 5, rank), origin = buffer_filled(DEVICE, PAIRS, 100);
    char *want = image_of(memory.bytes, rank), *arriving = image_of(PAIRS, 100);
    MPI_Win window = window_over(memory.at, memory.bytes, 1);
    MPI_Datatype odd_bytes;
    MPI_Type_vector(PAIRS, 1, 2, MPI_BYTE, &odd_bytes);
    MPI_Type_commit(&odd_bytes);
    MPI_Win_fence(0, window);
    MPI_Put(origin.at, PAIRS, MPI_BYTE, next, FIRST + 1, 1, odd_bytes, window);
    MPI_Put(origin.at, 1, MPI_BYTE, next, memory.bytes - 1, 1, MPI_BYTE, window);
    want[memory.bytes - 1] = arriving[0];
    for (int i = 0; i < PAIRS; i++) {
        want[FIRST + 2 * i] ^= 1;
        want[FIRST + 2 * i + 1] = arriving[i];
        buffer_write(memory, FIRST + 2 * i, &want[FIRST + 2 * i], 1);
    }
    MPI_Win_fence(0, window);
    CHECK_BUFFER(memory, want, memory.bytes);
    MPI_Win_free(&window);
    CHECK_BUFFER(memory, want, memory.bytes);
    MPI_Type_free(&odd_bytes);
    buffer_free(memory), buffer_free(origin), free(want), free(arriving);
}

/* What a rank gets into its own window is there for the others in the very next epoch. */
static void result_inside_a_window(void) {
    enum { HALF = 5000 };
    buffer memory = buffer_filled(DEVICE, 2 * HALF, rank), result = buffer_new(DEVICE, HALF);
    char *want = image_of(memory.bytes, rank);
    MPI_Win window = window_over(memory.at, memory.bytes, 1);
    MPI_Win_fence(0, window);
    MPI_Get(memory.at + HALF, HALF, MPI_BYTE, next, 0, HALF, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    MPI_Get(result.at, HALF, MPI_BYTE, previous, HALF, HALF, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    CHECK_PATTERN(result, rank, HALF);
    pattern(want + HALF, HALF, next);
    CHECK_BUFFER(memory, want, memory.bytes);
    MPI_Win_free(&window);
    buffer_free(memory), buffer_free(result), free(want);
}

static void tell(int to, int from) {
    MPI_Request requests[2];
    MPI_Irecv(NULL, 0, MPI_BYTE, from, 0, WORLD, &requests[0]);
    MPI_Isend(NULL, 0, MPI_BYTE, to, 0, WORLD, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

/* Programs that assume the unified model order their accesses by messages alone. */
static void ordered_by_messages(void) {
    enum { BYTES = 3000 };
    buffer memory = buffer_new(DEVICE, BYTES), own = buffer_new(DEVICE, BYTES);
    MPI_Win window = window_over(memory.at, BYTES, 1);
    MPI_Win_lock_all(0, window);
    for (int round = 0; round < 3; round++) {
        buffer_fill(memory, 100 * round + rank);
        tell(previous, next);
        MPI_Get(own.at, BYTES, MPI_BYTE, next, 0, BYTES, MPI_BYTE, window);
        MPI_Win_flush(next, window);
        CHECK_PATTERN(own, 100 * round + next, BYTES);
        /* The same bytes in each round, so that only the owner's store tells them apart. */
        buffer_fill(own, 1000);
        MPI_Put(own.at, BYTES, MPI_BYTE, next, 0, BYTES, MPI_BYTE, window);
        MPI_Win_flush(next, window);
        tell(next, previous);
        CHECK_PATTERN(memory, 1000, BYTES);
    }
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    buffer_free(memory), buffer_free(own);
}

static void many_small_operations(void) {
    enum { COUNT = 400 };
    buffer memory = buffer_new(DEVICE, COUNT * WORD), result = buffer_new(DEVICE, memory.bytes);
    buffer origin = buffer_filled(DEVICE, memory.bytes, rank);
    MPI_Win window = window_over(memory.at, memory.bytes, WORD);
    MPI_Win_fence(0, window);
    for (int i = 0; i < COUNT; i++)
        MPI_Put(origin.at + i * WORD, 1, MPI_UNSIGNED, next, i, 1, MPI_UNSIGNED, window);
    MPI_Win_fence(0, window);
    for (int i = 0; i < COUNT; i++)
        MPI_Get(result.at + i * WORD, 1, MPI_UNSIGNED, next, i, 1, MPI_UNSIGNED, window);
    MPI_Win_fence(0, window);
    CHECK_PATTERN(memory, previous, memory.bytes);
    CHECK_PATTERN(result, rank, memory.bytes);
    MPI_Win_free(&window);
    buffer_free(memory), buffer_free(origin), buffer_free(result);
}

/* A get may leave some or all of its buffer alone. */
static void short_results(void) {
    buffer memory = buffer_filled(DEVICE, 4000, rank), result = buffer_new(DEVICE, 1000);
    MPI_Win window = window_over(memory.at, memory.bytes, 1);
    MPI_Win_fence(0, window);
    MPI_Get(result.at, 1000, MPI_BYTE, MPI_PROC_NULL, 0, 1000, MPI_BYTE, window);
    MPI_Get(result.at, 0, MPI_BYTE, next, 0, 0, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    CHECK_BUFFER(result, "", 0);
    /* MPIs differ in how much this moves, so the host is the reference. */
    buffer host = buffer_new(HOST, result.bytes);
    MPI_Get(host.at, 1000, MPI_BYTE, next, 0, 600, MPI_BYTE, window);
    MPI_Get(result.at, 1000, MPI_BYTE, next, 0, 600, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    CHECK_BUFFER(result, host.at, host.bytes);
    MPI_Win_free(&window);
    buffer_free(memory), buffer_free(result), buffer_free(host);
}

/* A window inside another, in either order of creation. Only MPI_Win_free tells the owner of the last put. */
static void nested_windows(void) {
    for (int inner = 0; inner < 2; inner++) {
        buffer memory = buffer_new(DEVICE, 3000), origin = buffer_filled(DEVICE, 3000, rank);
        buffer result = buffer_new(DEVICE, 1000);
        MPI_Win windows[2];
        for (int i = 0; i < 2; i++)
            windows[i] = window_over(memory.at, i == inner ? result.bytes : memory.bytes, 1);
        MPI_Win_lock(MPI_LOCK_SHARED, next, 0, windows[!inner]);
        MPI_Put(origin.at, 3000, MPI_BYTE, next, 0, 3000, MPI_BYTE, windows[!inner]);
        MPI_Win_unlock(next, windows[!inner]);
        MPI_Win_free(&windows[!inner]);
        CHECK_PATTERN(memory, previous, 3000);
        MPI_Win_fence(0, windows[inner]);
        MPI_Get(result.at, 1000, MPI_BYTE, next, 0, 1000, MPI_BYTE, windows[inner]);
        MPI_Win_fence(0, windows[inner]);
        CHECK_PATTERN(result, rank, 1000);
        MPI_Win_free(&windows[inner]);
        buffer_free(memory), buffer_free(origin), buffer_free(result);
    }
}

static void attributes(void) {
    buffer memory = buffer_new(DEVICE, 800);
    MPI_Win window;
    words list = {{(word)memory.at, memory.bytes, 8, (word)MPI_INFO_NULL, (word)WORLD, (word)&window}, 6};
    CHECK_EQ(call_sized("Win_create", 1, list), MPI_SUCCESS);
    void *base;
    MPI_Aint *size;
    int *model, found;
    MPI_Win_get_attr(window, MPI_WIN_BASE, &base, &found);
    CHECK(found && base == memory.at);
    MPI_Win_get_attr(window, MPI_WIN_SIZE, &size, &found);
    CHECK(found && *size == 800);
    MPI_Win_get_attr(window, MPI_WIN_MODEL, &model, &found);
    CHECK(found && (host_only() || *model == MPI_WIN_SEPARATE));
    /* The order that a garbage collector may choose. */
    buffer_free(memory);
    MPI_Win_free(&window);
}

/* Device memory is refused, and the window goes on working with host memory. */
static void attach(void) {
    buffer device = buffer_filled(DEVICE, 1000, rank), host = buffer_new(HOST, 1000);
    MPI_Win window;
    MPI_Aint own, theirs;
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window);
    MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
    CHECK_ERROR(MPI_Win_attach(window, device.at, device.bytes), MPI_ERR_RMA_ATTACH);
    CHECK_ERROR(MPI_Win_attach(window, host.at, host.bytes), MPI_SUCCESS);
    MPI_Get_address(host.at, &own);
    MPI_Sendrecv(&own, 1, MPI_AINT, previous, 0, &theirs, 1, MPI_AINT, next, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Win_fence(0, window);
    CHECK_ERROR(MPI_Put(device.at, 1000, MPI_BYTE, next, theirs, 1000, MPI_BYTE, window), MPI_SUCCESS);
    MPI_Win_fence(0, window);
    CHECK_PATTERN(host, previous, 1000);
    CHECK_ERROR(MPI_Win_detach(window, host.at), MPI_SUCCESS);
    MPI_Win_free(&window);
    buffer_free(device), buffer_free(host);
}

int main(int argc, char **argv) {
    test_start(MPI_THREAD_SINGLE);
    next = (rank + 1) % ranks;
    previous = (rank + ranks - 1) % ranks;
    if (argc > 1 && !strcmp(argv[1], "attach")) {
        RUN(attach);
        return test_finish();
    }
    MPI_Group all;
    MPI_Comm_group(WORLD, &all);
    MPI_Group_incl(all, 1, &next, &next_group);
    MPI_Group_incl(all, 1, &previous, &previous_group);
    RUN(every_operation);
    RUN(interleaved_bytes);
    RUN(result_inside_a_window);
    RUN(ordered_by_messages);
    RUN(many_small_operations);
    RUN(short_results);
    RUN(nested_windows);
    RUN(attributes);
    MPI_Group_free(&all), MPI_Group_free(&next_group), MPI_Group_free(&previous_group);
    return test_finish();
}
