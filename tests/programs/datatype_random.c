/* Random nested datatypes behave in device memory as on the host.  datatype_random ROUNDS [FIRST_SEED] */
#include "datatype.h"

enum { MOST_BLOCKS = 6, MOST_AXES = 3, LARGEST_SPAN = 1 << 20, LARGEST_SIZE = 1 << 16 };

static uint64_t state;
/* The one predefined type at every leaf, or MPI_DATATYPE_NULL for any. */
static MPI_Datatype only_leaf;

static int between(int low, int high) { return low + (int)random_below(&state, high - low + 1); }
static int one_in(int n) { return between(1, n) == 1; }
static int length(void) { return one_in(15) ? 0 : between(1, 4); }

static MPI_Datatype random_leaf(void) {
    MPI_Datatype leaves[] = {MPI_CHAR,  MPI_SHORT,      MPI_INT,       MPI_DOUBLE,   MPI_C_DOUBLE_COMPLEX,
                             MPI_2INT, MPI_DOUBLE_INT, MPI_SHORT_INT, MPI_LONG_INT, MPI_LONG_DOUBLE_INT};
    MPI_Datatype leaf = leaves[between(0, LENGTH(leaves) - 1)];
    return leaf == MPI_SHORT_INT && mpi_needs_whole_elements() ? MPI_SHORT : leaf;
}

/* Calls the large-count form of a constructor at random, where MPI has them. */
#if MPI_VERSION >= 4
#define EITHER(name, small, large) (one_in(2) ? name##_c large : name small)
#else
#define EITHER(name, small, large) ((void)one_in(2), name small)
#endif

/* Numbers in each width that a constructor may want. */
typedef struct {
    int i[MOST_BLOCKS];
    MPI_Aint a[MOST_BLOCKS];
    MPI_Count c[MOST_BLOCKS];
} numbers;

static void set(numbers *n, int index, MPI_Aint value) { n->c[index] = n->a[index] = n->i[index] = value; }

/* A type and, by the standard, the offset of each of its bytes. MPIs misplace some types on the host. */
typedef struct {
    MPI_Datatype type;
    int derived;
    size_t size;
    MPI_Aint *map; /* only the first LARGEST_SIZE */
} sample;

static sample sample_new(int derived) {
    return (sample){.derived = derived, .map = host_new(LARGEST_SIZE * sizeof(MPI_Aint))};
}

static void release(sample s) {
    if (s.derived)
        MPI_Type_free(&s.type);
    free(s.map);
}

static void append(sample *s, sample old, MPI_Aint at, int count) {
    for (int element = 0; element < count; element++, at += extent_of(old.type))
        for (size_t byte = 0; byte < old.size && s->size < LARGEST_SIZE; byte++)
            s->map[s->size++] = at + old.map[byte];
}

static sample random_type(int depth);

/* With an empty type inside another, Open MPI 5.0 ignores the extent and MPICH 4.0 divides by zero. */
static sample random_member(int depth) {
    for (;;) {
        sample s = random_type(depth);
        if (s.size)
            return s;
        release(s);
    }
}

static void random_vector(sample *s, sample from) {
    MPI_Datatype old = from.type, *type = &s->type;
    int count = one_in(4) ? between(5, 60) : length(), block = length();
    int stride = (block + between(0, 2)) * (one_in(4) ? -1 : 1);
    MPI_Aint bytes = stride * extent_of(old);
    if (one_in(4)) {
        EITHER(MPI_Type_contiguous, (count, old, type), (count, old, type));
        block = 1;
        bytes = extent_of(old);
    } else if (one_in(2)) {
        EITHER(MPI_Type_vector, (count, block, stride, old, type), (count, block, stride, old, type));
    } else {
        bytes += one_in(3) ? between(0, 9) : 0;
        EITHER(MPI_Type_create_hvector, (count, block, bytes, old, type), (count, block, bytes, old, type));
    }
    for (int i = 0; i < count; i++)
        append(s, from, i * bytes, block);
}

static void random_blocks(sample *s, sample from, int depth) {
    enum { INDEXED, INDEXED_BLOCK, HINDEXED, HINDEXED_BLOCK, STRUCT } form = between(INDEXED, STRUCT + 1);
    int n = between(1, MOST_BLOCKS), block = length(), order[MOST_BLOCKS];
    numbers lengths, at;
    MPI_Datatype old = from.type, *type = &s->type, members[MOST_BLOCKS];
    sample parts[MOST_BLOCKS];
    for (int i = 0; i < n; i++) {
        int other = one_in(3) ? between(0, i) : i;
        order[i] = i;
        order[i] = order[other];
        order[other] = i;
    }
    MPI_Aint next = between(-8, 4) * (form < HINDEXED ? 1 : 8);
    for (int placed = 0; placed < n; placed++) {
        int i = order[placed];
        parts[i] = form >= STRUCT && one_in(2) ? random_member(between(0, depth - 1)) : from;
        members[i] = parts[i].type;
        set(&lengths, i, form == INDEXED_BLOCK || form == HINDEXED_BLOCK ? block : length());
        MPI_Aint lowest = 0, taken = form < HINDEXED ? (size_t)lengths.i[i] : span_of(members[i], lengths.i[i], &lowest);
        set(&at, i, next - lowest);
        next += taken + (one_in(2) ? 0 : between(1, 4) * (form < HINDEXED || one_in(4) ? 1 : 8));
    }
    if (form == INDEXED)
        EITHER(MPI_Type_indexed, (n, lengths.i, at.i, old, type), (n, lengths.c, at.c, old, type));
    else if (form == INDEXED_BLOCK)
        EITHER(MPI_Type_create_indexed_block, (n, block, at.i, old, type), (n, block, at.c, old, type));
    else if (form == HINDEXED)
        EITHER(MPI_Type_create_hindexed, (n, lengths.i, at.a, old, type), (n, lengths.c, at.c, old, type));
    else if (form == HINDEXED_BLOCK)
        EITHER(MPI_Type_create_hindexed_block, (n, block, at.a, old, type), (n, block, at.c, old, type));
    else
        EITHER(MPI_Type_create_struct, (n, lengths.i, at.a, members, type), (n, lengths.c, at.c, members, type));
    for (int i = 0; i < n; i++) {
        append(s, parts[i], at.a[i] * (form < HINDEXED ? extent_of(old) : 1), lengths.i[i]);
        if (parts[i].map != from.map)
            release(parts[i]);
    }
}

static void random_array(sample *s, sample from) {
    int n = between(1, MOST_AXES), order = one_in(2) ? MPI_ORDER_C : MPI_ORDER_FORTRAN;
    int how[MOST_AXES], blocks[MOST_AXES], grid[MOST_AXES], all = 1;
    numbers sizes, parts, starts;
    MPI_Datatype old = from.type, *type = &s->type;
    for (int i = 0; i < n; i++) {
        const int ways[] = {MPI_DISTRIBUTE_NONE, MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_CYCLIC};
        set(&sizes, i, between(1, 9));
        set(&parts, i, between(1, sizes.i[i]));
        set(&starts, i, between(0, sizes.i[i] - parts.i[i]));
        how[i] = ways[between(0, 2)];
        all *= grid[i] = how[i] == MPI_DISTRIBUTE_NONE ? 1 : between(1, 3);
        int least = how[i] == MPI_DISTRIBUTE_CYCLIC ? 1 : (sizes.i[i] + grid[i] - 1) / grid[i];
        blocks[i] = one_in(2) ? MPI_DISTRIBUTE_DFLT_DARG : least + between(0, 2);
    }
    int me = between(0, all - 1), subarray = one_in(2), cells = 1, coordinates[MOST_AXES];
    if (subarray)
        EITHER(MPI_Type_create_subarray, (n, sizes.i, parts.i, starts.i, order, old, type),
               (n, sizes.c, parts.c, starts.c, order, old, type));
    else
        EITHER(MPI_Type_create_darray, (all, me, n, sizes.i, how, blocks, grid, order, old, type),
               (all, me, n, sizes.c, how, blocks, grid, order, old, type));
    for (int i = n - 1; i >= 0; me /= grid[i--]) {
        coordinates[i] = me % grid[i];
        cells *= sizes.i[i];
        if (how[i] == MPI_DISTRIBUTE_NONE || blocks[i] == MPI_DISTRIBUTE_DFLT_DARG)
            blocks[i] = how[i] == MPI_DISTRIBUTE_CYCLIC ? 1 : (sizes.i[i] + grid[i] - 1) / grid[i];
    }
    for (int cell = 0; cell < cells; cell++) {
        int covered = 1;
        for (int step = 0, rest = cell; step < n; step++) {
            int i = order == MPI_ORDER_C ? n - 1 - step : step, index = rest % sizes.i[i];
            rest /= sizes.i[i];
            covered &= subarray ? index >= starts.i[i] && index < starts.i[i] + parts.i[i]
                                : index / blocks[i] % grid[i] == coordinates[i];
        }
        append(s, from, cell * extent_of(old), covered);
    }
}

static void random_resized(sample *s, sample from) {
    MPI_Datatype old = from.type, *type = &s->type;
    MPI_Aint lower, extent = span_of(old, 1, &lower) + between(0, 3) * (one_in(3) ? 1 : 8);
    lower += between(-2, 2) * 4;
    extent = one_in(5) ? size_of(old) : extent > 1 && one_in(8) ? -extent : extent;
    EITHER(MPI_Type_create_resized, (old, lower, extent, type), (old, lower, extent, type));
    append(s, from, 0, 1);
}

/* Predefined at depth 0, and derived at any other. */
static sample random_type(int depth) {
    for (;;) {
        sample s = sample_new(depth > 0);
        if (depth == 0) {
            s.type = only_leaf != MPI_DATATYPE_NULL ? only_leaf : random_leaf();
            for (; s.size < (size_t)size_of(s.type); s.size++)
                s.map[s.size] = s.size + (s.type == MPI_SHORT_INT && s.size >= 2 ? 2 : 0);
            return s;
        }
        sample old = random_member(depth - 1);
        int choice = between(0, 10);
        if (choice < 3) {
            random_vector(&s, old);
        } else if (choice < 7) {
            random_blocks(&s, old, depth);
        } else if (choice < 9 && extent_of(old.type) > 0) {
            random_array(&s, old);
        } else if (choice < 10) {
            random_resized(&s, old);
        } else {
            MPI_Type_dup(old.type, &s.type);
            append(&s, old, 0, 1);
        }
        release(old);
        MPI_Aint lowest;
        if (span_of(s.type, 2, &lowest) <= LARGEST_SPAN / 8 && s.size < LARGEST_SIZE)
            return s;
        release(s);
    }
}

static int checked, misplaced;

/* Whether the host can be the reference: MPI packs by the standard, and a receive names no byte twice. */
static int is_usable(sample s, int count, int receiving) {
    MPI_Aint lowest, extent = extent_of(s.type);
    size_t span = span_of(s.type, count, &lowest), bytes = count * s.size;
    if (span > 2 * LARGEST_SPAN)
        return 0;
    char *memory = host_new(span + 1), *seen = calloc(span + 1, 1), *packed = host_new(bytes + 1);
    int right = size_of(s.type) == (MPI_Count)s.size, twice = 0;
    for (size_t byte = 0; byte < bytes && right; byte++) {
        size_t at = byte / s.size * extent + s.map[byte % s.size] - lowest;
        right = at < span;
        twice |= right && seen[at]++;
    }
    for (int seed = 0; seed < 2 && bytes && right; seed++) {
        pattern(memory, span, seed);
        MPI_Pack(memory - lowest, count, s.type, packed, bytes, &(int){0}, MPI_COMM_SELF);
        for (size_t byte = 0; byte < bytes; byte++)
            right &= packed[byte] == memory[byte / s.size * extent + s.map[byte % s.size] - lowest];
    }
    free(memory);
    free(seen);
    free(packed);
    checked++;
    misplaced += !right;
    return right && !(receiving && twice);
}

static sample random_committed(void) {
    sample s = random_type(between(1, 4));
    MPI_Type_commit(&s.type);
    return s;
}

static int random_count(sample s) {
    MPI_Aint lowest;
    int count = one_in(4) ? between(4, 3000) : between(1, 3);
    while (span_of(s.type, count, &lowest) > LARGEST_SPAN || count * s.size > LARGEST_SPAN / 4)
        count /= 2;
    return count;
}

/* Each rank chooses its own. */
static void choose_memory(side *s, uint64_t *own) {
    s->kind = random_below(own, 2) ? DEVICE : random_below(own, KINDS);
    s->skew = random_below(own, 4) ? 0 : random_below(own, 16);
    /* Not where MPI moves the data itself: only the type without the address has been checked. */
    s->from_bottom = !random_below(own, 5) && s->kind >= DEVICE && !host_only();
}

static void release_sides(side out, side in) {
    if (in.map != out.map)
        release((sample){.type = in.type, .derived = 1, .map = in.map});
    release((sample){.type = out.type, .derived = 1, .map = out.map});
}

/* Returns whether the message ended inside an element. */
static int round_of(uint64_t seed) {
    state = seed;
    only_leaf = one_in(2) ? random_leaf() : MPI_DATATYPE_NULL;
    side out, in;
    for (;;) {
        /* With one kind of leaf, any two types have matching signatures. */
        sample sent = random_committed(), received = only_leaf != MPI_DATATYPE_NULL ? random_committed() : sent;
        out = (side){.type = sent.type, .count = random_count(sent), .map = sent.map};
        size_t bytes = out.count * sent.size, element = received.size;
        in = (side){.type = received.type, .map = received.map};
        in.count = (element ? (bytes + element - 1) / element : 1) + between(0, 1);
        int usable = in.count * element >= bytes && (bytes || one_in(10)) && is_usable(sent, out.count, 0) &&
                     is_usable(received, in.count, 1);
        if (usable)
            break;
        release_sides(out, in);
    }
    uint64_t own = random_next(&state) + rank;
    choose_memory(&out, &own);
    choose_memory(&in, &own);
    doing("seed %lu: %d x %lld bytes of %s memory into %d x %lld of %s", (unsigned long)seed, out.count,
          (long long)size_of(out.type), kind_name(out.kind), in.count, (long long)size_of(in.type),
          kind_name(in.kind));
    compare_with_host(out, in, one_in(8) ? MPI_COMM_SELF : WORLD);
    int partial = size_of(in.type) && out.count * size_of(out.type) % size_of(in.type);
    release_sides(out, in);
    return partial;
}

int main(int argc, char **argv) {
    test_start(MPI_THREAD_SINGLE);
    CHECK(argc > 1);
    int rounds = atoi(argv[1]), first = argc > 2 ? atoi(argv[2]) : 0, partial = 0;
    for (int round = 0; round < rounds; round++)
        partial += round_of(first + round);
    CHECK(partial >= rounds / 20);
    CHECK(misplaced <= 1 + checked / 20 && host_faults <= 1 + rounds / 50);
    return test_finish();
}
