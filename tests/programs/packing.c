/* MPI_Pack, MPI_Unpack and their external forms, against the same calls on host memory. */
#include "by_name.h"
#include "datatype.h"

/* MPICH crashes in MPI_Pack_external of a struct with different members, on host memory too. */
#ifdef OPEN_MPI
#define CONVERTS_STRUCTS 1
#else
#define CONVERTS_STRUCTS 0
#endif

enum { START = 24, SPARE = 40 };

typedef struct {
    int unpacks, external, large;
} conversion;

/* Gives the error class, and advances `position`. */
static int convert(conversion is, char *typed, side s, char *packed, MPI_Aint size, MPI_Aint *position) {
    const char *name = (const char *[]){"Pack", "Unpack", "Pack_external", "Unpack_external"}[2 * is.external + is.unpacks];
    int narrow = *position, is_wide = is.external || (is.large && has_large_form(name));
    words list = {0};
    if (is.external)
        PUSH(list, "external32");
    for (int half = 0; half < 2; half++) {
        int is_typed = half == is.unpacks;
        PUSH(list, is_typed ? typed : packed);
        PUSH(list, is_typed ? s.count : size);
        PUSH(list, is_typed ? (word)s.type : is_wide ? (word)position : (word)&narrow);
    }
    PUSH(list, WORLD);
    int class = error_class(call_sized(name, is.large, list));
    if (!is_wide)
        *position = narrow;
    return class;
}

/* `spare` bytes of the packed buffer are left over. */
static void compare(conversion is, side s, enum kind packed_kind, int spare) {
    static uint64_t seed;
    doing("unpacks %d, external %d, large %d, %d times %lld bytes of %s memory, packed in %s, %d spare", is.unpacks,
          is.external, is.large, s.count, (long long)size_of(s.type), kind_name(s.kind), kind_name(packed_kind), spare);
    MPI_Aint end = START + s.count * size_of(s.type), got = START, want = START;
    twins typed = twins_new(s, ++seed);
    twins packed = twins_new((side){.type = MPI_BYTE, .count = end + SPARE, .kind = packed_kind}, ++seed);
    CHECK_EQ(convert(is, typed.host.at - typed.lowest, s, packed.host.at, end + spare, &want), MPI_SUCCESS);
    CHECK_EQ(convert(is, typed.tested.at - typed.lowest, s, packed.tested.at, end + spare, &got), MPI_SUCCESS);
    CHECK_EQ(want, end);
    CHECK_EQ(got, end);
    twins_compare_and_free(typed);
    twins_compare_and_free(packed);
}

static void every_form(void) {
    MPI_Datatype column, record, backwards, members[] = {MPI_INT, MPI_DOUBLE};
    MPI_Type_vector(3000, 2, 5, MPI_FLOAT, &column);
    MPI_Type_create_struct(2, (int[]){1, 2}, (MPI_Aint[]){0, 8}, members, &record);
    MPI_Type_create_indexed_block(3, 2, (int[]){4, -6, 0}, MPI_SHORT, &backwards);
    side sides[] = {
        {.type = MPI_INT, .count = 0},           {.type = MPI_INT, .count = 1},
        {.type = MPI_DOUBLE, .count = 20000},    {.type = committed(column), .count = 2},
        {.type = committed(record), .count = 9}, {.type = committed(backwards), .count = 50},
    };
    const enum kind kinds[][2] = {{DEVICE, DEVICE}, {DEVICE, HOST}, {HOST, DEVICE}, {VMM, PINNED}, {MANAGED, POOL}};
    for (int i = 0; i < LENGTH(sides); i++)
        for (int k = 0; k < LENGTH(kinds); k++)
            for (int form = 0; form < 4; form++) {
                if (form / 2 && sides[i].type == record && !CONVERTS_STRUCTS)
                    continue;
                sides[i].kind = kinds[k][0];
                compare((conversion){form % 2, form / 2, (i + k) % 2}, sides[i], kinds[k][1], k % 2 * SPARE);
            }
    MPI_Type_free(&column), MPI_Type_free(&record), MPI_Type_free(&backwards);
}

static void too_little_room(void) {
    side ints = {.type = MPI_INT, .count = 100};
    buffer typed = buffer_filled(DEVICE, 400, 1), packed = buffer_filled(DEVICE, 400, 2);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (int form = 0; form < 4; form++) {
        MPI_Aint position = 4;
        conversion is = {.unpacks = form % 2, .external = form / 2};
        CHECK_EQ(convert(is, typed.at, ints, packed.at, packed.bytes, &position), MPI_ERR_TRUNCATE);
        CHECK_EQ(position, 4);
        CHECK_PATTERN(typed, 1, typed.bytes);
        CHECK_PATTERN(packed, 2, packed.bytes);
    }
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    buffer_free(typed), buffer_free(packed);
}

/* What the device packs is an ordinary message of its type. */
static void sent_as_packed(void) {
    enum { COUNT = 500 };
    int position = 0, next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
    buffer data = buffer_filled(DEVICE, COUNT * sizeof(int), rank), packed = buffer_new(DEVICE, data.bytes);
    buffer in = buffer_new(DEVICE, data.bytes);
    MPI_Pack(data.at, 1, MPI_INT, packed.at, packed.bytes, &position, WORLD);
    MPI_Pack(data.at + sizeof(int), COUNT - 1, MPI_INT, packed.at, packed.bytes, &position, WORLD);
    MPI_Sendrecv(packed.at, position, MPI_PACKED, next, 0, in.at, COUNT, MPI_INT, previous, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK_PATTERN(in, previous, in.bytes);
    buffer_free(data), buffer_free(packed), buffer_free(in);
}

int main(void) {
    test_start(MPI_THREAD_SINGLE);
    RUN(every_form);
    RUN(too_little_room);
    RUN(sent_as_packed);
    return test_finish();
}
