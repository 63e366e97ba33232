/* Random nested datatypes behave in device memory as on the host.  datatype_random ROUNDS [FIRST_SEED] */
#include "datatype.h"

enum { MOST_BLOCKS = 6, MOST_AXES = 3, LARGEST_SPAN = 1 << 20 };

static uint64_t state;
/* The one predefined type at every leaf, or MPI_DATATYPE_NULL for any. */
static MPI_Datatype only_leaf;

static int between(int low, int high) { return low + (int)random_below(&state, high - low + 1); }
static int one_in(int n) { return between(1, n) == 1; }
static int length(void) { return one_in(15) ? 0 : between(1, 4); }

static MPI_Datatype random_leaf(void) {
    MPI_Datatype leaves[] = {MPI_CHAR,  MPI_SHORT,      MPI_INT,       MPI_DOUBLE,   MPI_C_DOUBLE_COMPLEX,
                             MPI_2INT, MPI_DOUBLE_INT, MPI_SHORT_INT, MPI_LONG_INT, MPI_LONG_DOUBLE_INT};
    return leaves[between(0, LENGTH(leaves) - 1)];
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

static MPI_Datatype random_type(int depth);

static void release(MPI_Datatype type, int depth) {
    if (depth > 0)
        MPI_Type_free(&type);
}

static MPI_Datatype random_vector(MPI_Datatype old) {
    MPI_Datatype type;
    int count = one_in(4) ? between(5, 60) : length(), block = length();
    int stride = (block + between(0, 2)) * (one_in(4) ? -1 : 1);
    MPI_Aint bytes = stride * extent_of(old) + (one_in(3) ? between(0, 9) : 0);
    /* Open MPI takes a stride of -1 byte for the old type's extent. */
    if (bytes == -1 || stride * extent_of(old) == -1 || one_in(4))
        EITHER(MPI_Type_contiguous, (count, old, &type), (count, old, &type));
    else if (one_in(2))
        EITHER(MPI_Type_vector, (count, block, stride, old, &type), (count, block, stride, old, &type));
    else
        EITHER(MPI_Type_create_hvector, (count, block, bytes, old, &type), (count, block, bytes, old, &type));
    return type;
}

static MPI_Datatype random_blocks(MPI_Datatype old, int depth) {
    enum { INDEXED, INDEXED_BLOCK, HINDEXED, HINDEXED_BLOCK, STRUCT } form = between(INDEXED, STRUCT + 1);
    int n = between(1, MOST_BLOCKS), block = length(), depths[MOST_BLOCKS], order[MOST_BLOCKS];
    numbers lengths, at;
    MPI_Datatype type, members[MOST_BLOCKS];
    for (int i = 0; i < n; i++) {
        int other = one_in(3) ? between(0, i) : i;
        order[i] = i;
        order[i] = order[other];
        order[other] = i;
    }
    MPI_Aint next = between(-8, 4) * (form < HINDEXED ? 1 : 8);
    for (int placed = 0; placed < n; placed++) {
        int i = order[placed], own_type = form >= STRUCT && one_in(2);
        depths[i] = own_type ? between(0, depth - 1) : 0;
        members[i] = own_type ? random_type(depths[i]) : old;
        set(&lengths, i, form == INDEXED_BLOCK || form == HINDEXED_BLOCK ? block : length());
        MPI_Aint lowest = 0, taken = form < HINDEXED ? (size_t)lengths.i[i] : span_of(members[i], lengths.i[i], &lowest);
        set(&at, i, next - lowest);
        next += taken + (one_in(2) ? 0 : between(1, 4) * (form < HINDEXED || one_in(4) ? 1 : 8));
    }
    if (form == INDEXED)
        EITHER(MPI_Type_indexed, (n, lengths.i, at.i, old, &type), (n, lengths.c, at.c, old, &type));
    else if (form == INDEXED_BLOCK)
        EITHER(MPI_Type_create_indexed_block, (n, block, at.i, old, &type), (n, block, at.c, old, &type));
    else if (form == HINDEXED)
        EITHER(MPI_Type_create_hindexed, (n, lengths.i, at.a, old, &type), (n, lengths.c, at.c, old, &type));
    else if (form == HINDEXED_BLOCK)
        EITHER(MPI_Type_create_hindexed_block, (n, block, at.a, old, &type), (n, block, at.c, old, &type));
    else
        EITHER(MPI_Type_create_struct, (n, lengths.i, at.a, members, &type), (n, lengths.c, at.c, members, &type));
    for (int i = 0; i < n; i++)
        release(members[i], depths[i]);
    return type;
}

static MPI_Datatype random_array(MPI_Datatype old) {
    int n = between(1, MOST_AXES), order = one_in(2) ? MPI_ORDER_C : MPI_ORDER_FORTRAN;
    int how[MOST_AXES], blocks[MOST_AXES], grid[MOST_AXES], all = 1;
    numbers sizes, parts, starts;
    MPI_Datatype type;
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
    int me = between(0, all - 1);
    if (one_in(2))
        EITHER(MPI_Type_create_subarray, (n, sizes.i, parts.i, starts.i, order, old, &type),
               (n, sizes.c, parts.c, starts.c, order, old, &type));
    else
        EITHER(MPI_Type_create_darray, (all, me, n, sizes.i, how, blocks, grid, order, old, &type),
               (all, me, n, sizes.c, how, blocks, grid, order, old, &type));
    return type;
}

static MPI_Datatype random_resized(MPI_Datatype old) {
    MPI_Datatype type;
    MPI_Aint lower, extent = span_of(old, 1, &lower) + between(0, 3) * (one_in(3) ? 1 : 8);
    lower += between(-2, 2) * 4;
    extent = one_in(5) ? size_of(old) : extent > 1 && one_in(8) ? -extent : extent;
    EITHER(MPI_Type_create_resized, (old, lower, extent, &type), (old, lower, extent, &type));
    return type;
}

/* Predefined at depth 0, and derived at any other. */
static MPI_Datatype random_type(int depth) {
    if (depth == 0)
        return only_leaf != MPI_DATATYPE_NULL ? only_leaf : random_leaf();
    for (;;) {
        MPI_Datatype type, old = random_type(depth - 1);
        MPI_Aint lowest;
        int choice = between(0, 10);
        if (choice < 3)
            type = random_vector(old);
        else if (choice < 7)
            type = random_blocks(old, depth);
        else if (choice < 9 && extent_of(old) > 0 && size_of(old) > 0)
            type = random_array(old);
        else if (choice < 10)
            type = random_resized(old);
        else
            MPI_Type_dup(old, &type);
        release(old, depth - 1);
        if (span_of(type, 2, &lowest) <= LARGEST_SPAN / 8 && size_of(type) <= LARGEST_SPAN / 16)
            return type;
        MPI_Type_free(&type);
    }
}

/* A receive may not name a byte twice. If it does, what it unpacks does not pack again. */
static int overlaps(side s) {
    MPI_Aint lowest;
    int bytes = s.count * size_of(s.type), differs = 0;
    char *memory = host_new(span_of(s.type, s.count, &lowest) + 1);
    char *before = host_new(bytes + 1), *after = host_new(bytes + 1);
    for (int seed = 0; seed < 4 && bytes && !differs; seed++) {
        pattern(before, bytes, seed);
        MPI_Unpack(before, bytes, &(int){0}, memory - lowest, s.count, s.type, MPI_COMM_SELF);
        MPI_Pack(memory - lowest, s.count, s.type, after, bytes, &(int){0}, MPI_COMM_SELF);
        differs = memcmp(before, after, bytes);
    }
    free(memory);
    free(before);
    free(after);
    return differs;
}

static side random_side(void) {
    side s = {.type = committed(random_type(between(1, 4)))};
    MPI_Aint lowest;
    s.count = one_in(4) ? between(4, 3000) : between(1, 3);
    while (span_of(s.type, s.count, &lowest) > LARGEST_SPAN || s.count * size_of(s.type) > LARGEST_SPAN / 4)
        s.count /= 2;
    return s;
}

/* Each rank chooses its own. */
static void choose_memory(side *s, uint64_t *own) {
    s->kind = random_below(own, 2) ? DEVICE : random_below(own, KINDS);
    s->skew = random_below(own, 4) ? 0 : random_below(own, 16);
    /* Not where MPI moves the data itself: Open MPI 5.0 misplaces long blocks of some structs. */
    s->from_bottom = !random_below(own, 5) && s->kind >= DEVICE && !host_only();
}

/* Returns whether the message ended inside an element. */
static int round_of(uint64_t seed) {
    state = seed;
    only_leaf = one_in(2) ? random_leaf() : MPI_DATATYPE_NULL;
    side out, in;
    for (;;) {
        in = out = random_side();
        /* With one kind of leaf, any two types have matching signatures. */
        if (only_leaf != MPI_DATATYPE_NULL)
            in = random_side();
        else
            MPI_Type_dup(out.type, &in.type);
        MPI_Count bytes = out.count * size_of(out.type), element = size_of(in.type);
        MPI_Aint lowest;
        in.count = (element ? (bytes + element - 1) / element : 1) + between(0, 1);
        if (in.count * element >= bytes && (bytes || one_in(10)) &&
            span_of(in.type, in.count, &lowest) <= 2 * LARGEST_SPAN && !overlaps(in))
            break;
        MPI_Type_free(&out.type);
        MPI_Type_free(&in.type);
    }
    uint64_t own = random_next(&state) + rank;
    choose_memory(&out, &own);
    choose_memory(&in, &own);
    doing("seed %lu: %d x %lld bytes of %s memory into %d x %lld of %s", (unsigned long)seed, out.count,
          (long long)size_of(out.type), kind_name(out.kind), in.count, (long long)size_of(in.type),
          kind_name(in.kind));
    compare_with_host(out, in, one_in(8) ? MPI_COMM_SELF : WORLD);
    int partial = size_of(in.type) && out.count * size_of(out.type) % size_of(in.type);
    MPI_Type_free(&out.type);
    MPI_Type_free(&in.type);
    return partial;
}

int main(int argc, char **argv) {
    test_start(MPI_THREAD_SINGLE);
    CHECK(argc > 1);
    int rounds = atoi(argv[1]), first = argc > 2 ? atoi(argv[2]) : 0, partial = 0;
    for (int round = 0; round < rounds; round++)
        partial += round_of(first + round);
    CHECK(partial >= rounds / 20);
    return test_finish();
}
