/* Datatypes that chance does not build: large, deep, spread over allocations, or reusing a handle. */
#include "datatype.h"
#include <dlfcn.h>

enum { MOST_LEVELS = 256 };

static MPI_Datatype vector(int count, int length, int stride, MPI_Datatype old) {
    MPI_Datatype type;
    MPI_Type_vector(count, length, stride, old, &type);
    return type;
}

/* One block at a random place in each stretch of four, in random order. */
static MPI_Datatype scattered(int count, int equal_lengths) {
    int *lengths = host_new(count * sizeof(int)), *places = host_new(count * sizeof(int));
    uint64_t state = count;
    MPI_Datatype type;
    for (int i = 0; i < count; i++) {
        int other = random_below(&state, i + 1);
        lengths[i] = equal_lengths ? 1 : random_below(&state, 3);
        places[i] = other < i ? places[other] : 0;
        places[other] = 4 * i + random_below(&state, 3);
    }
    MPI_Type_indexed(count, lengths, places, MPI_FLOAT, &type);
    free(lengths);
    free(places);
    return type;
}

static void rows(void) {
    compare_and_free(vector(65536, 1, 2, MPI_DOUBLE), 1);
    compare_and_free(vector(256, 256, 512, MPI_DOUBLE), 1);
    compare_and_free(vector(20000, 3, 7, MPI_CHAR), 2);
    compare_and_free(vector(3000, 2, -5, MPI_INT), 1);
}

static void faces(void) {
    for (int axis = 0; axis < 3; axis++) {
        int sizes[] = {66, 66, 66}, parts[] = {64, 64, 64}, starts[] = {1, 1, 1};
        MPI_Datatype face;
        parts[axis] = 1;
        MPI_Type_create_subarray(3, sizes, parts, starts, MPI_ORDER_C, MPI_DOUBLE, &face);
        compare_and_free(face, 1);
    }
    /* More strided levels than the kernel has parameters for. */
    int sizes[] = {3, 3, 3, 3, 3, 3, 3, 3, 3}, parts[] = {2, 2, 2, 2, 2, 2, 2, 2, 2}, starts[9] = {1};
    MPI_Datatype corner;
    MPI_Type_create_subarray(9, sizes, parts, starts, MPI_ORDER_FORTRAN, MPI_INT, &corner);
    compare_and_free(corner, 2);
}

static void scatter(void) {
    compare_and_free(scattered(1000000, 1), 1);
    compare_and_free(scattered(50000, 0), 1);
}

static void predefined(void) {
    MPI_Datatype pairs[] = {MPI_FLOAT_INT, MPI_DOUBLE_INT, MPI_LONG_INT, MPI_SHORT_INT, MPI_LONG_DOUBLE_INT};
    for (int i = 0; i < LENGTH(pairs); i++) {
        compare_type(pairs[i], 1);
        compare_type(pairs[i], pairs[i] == MPI_SHORT_INT && mpi_needs_whole_elements() ? 1000 : 10000);
    }
    /* Packed, this has no padding, and its double lies across a multiple of eight bytes. */
    MPI_Datatype record, members[] = {MPI_INT, MPI_DOUBLE, MPI_INT};
    MPI_Type_create_struct(3, (int[]){1, 1, 1}, (MPI_Aint[]){0, 8, 16}, members, &record);
    compare_and_free(record, 10000);
    /* Not everywhere: on the host, Open MPI 5.0 leaves out the unused bytes of these. */
    if (mpi_needs_whole_elements())
        compare_and_free(vector(1000, 1, 2, MPI_C_LONG_DOUBLE_COMPLEX), 1);
    MPI_Datatype unnamed[3];
    MPI_Type_create_f90_real(10, MPI_UNDEFINED, &unnamed[0]);
    MPI_Type_create_f90_complex(5, MPI_UNDEFINED, &unnamed[1]);
    MPI_Type_create_f90_integer(4, &unnamed[2]);
    for (int i = 0; i < LENGTH(unnamed); i++) {
        compare_and_free(vector(50, 2, 3, unnamed[i]), 2);
        compare_type(unnamed[i], 100);
    }
}

static void empty_member(void) {
    MPI_Datatype type, members[] = {MPI_INT, vector(0, 1, 1, MPI_INT), MPI_DOUBLE};
    MPI_Type_create_struct(3, (int[]){1, 2, 1}, (MPI_Aint[]){0, 4, 16}, members, &type);
    compare_and_free(type, 5);
    compare_and_free(members[1], 5);
}

/* A struct of arrays, each in an allocation of its own, sent whole and then in part. */
static void exchange_fields(const enum kind *kinds, int fields, size_t field_bytes, int interleaved) {
    enum { MOST_FIELDS = 5 };
    twins arrays[2][MOST_FIELDS];
    int items = interleaved ? 500 : field_bytes / sizeof(int), lengths[MOST_FIELDS];
    for (int way = 0; way < 2; way++)
        for (int i = 0; i < fields; i++) {
            side array = {.type = MPI_CHAR, .count = field_bytes, .kind = kinds[i]};
            arrays[way][i] = twins_new(array, 100 * rank + 10 * way + i);
            lengths[i] = interleaved ? 1 : items;
        }
    for (int on_host = 0; on_host < 2; on_host++) {
        side sides[2];
        for (int way = 0; way < 2; way++) {
            MPI_Aint addresses[MOST_FIELDS];
            MPI_Datatype whole;
            for (int i = 0; i < fields; i++)
                MPI_Get_address(on_host ? arrays[way][i].host.at : arrays[way][i].tested.at, &addresses[i]);
            MPI_Type_create_hindexed(fields, lengths, addresses, MPI_INT, &whole);
            sides[way] = (side){.count = interleaved ? items : 1};
            MPI_Type_create_resized(whole, 0, sizeof(int), &sides[way].type);
            MPI_Type_commit(&sides[way].type);
            MPI_Type_free(&whole);
        }
        pass_on(sides[0], MPI_BOTTOM, sides[1], MPI_BOTTOM, WORLD);
        twins *first = &arrays[0][0];
        side few = {.type = MPI_INT, .count = 7};
        pass_on(few, (on_host ? first->host.at : first->tested.at) + 40, sides[1], MPI_BOTTOM, WORLD);
        MPI_Type_free(&sides[0].type);
        MPI_Type_free(&sides[1].type);
    }
    for (int i = 0; i < 2 * fields; i++)
        twins_compare_and_free(arrays[i / fields][i % fields]);
}

static void allocations(void) {
    const enum kind mixes[][5] = {
        {DEVICE, DEVICE, DEVICE, DEVICE, DEVICE},
        {HOST, DEVICE, HOST, DEVICE, PINNED},
        {DEVICE, MANAGED, POOL, VMM, HOST},
    };
    for (int mix = 0; mix < LENGTH(mixes); mix++)
        for (int fields = 2; fields <= 5; fields += 3)
            for (int interleaved = 0; interleaved < 2; interleaved++) {
                doing("mix %d, %d fields, interleaved %d", mix, fields, interleaved);
                exchange_fields(mixes[mix], fields, 4 * KiB, interleaved);
            }
}

/* The lowest and the highest address are on the host, and a device's lies between. */
static void between_host_variables(void) {
    static int low;
    int high = 0, values[3], lengths[] = {1, 1, 1}, want[] = {rank + 1, rank + 2, rank + 3};
    buffer middle = buffer_new(DEVICE, sizeof(int));
    MPI_Aint addresses[3];
    MPI_Datatype type;
    MPI_Get_address(&low, &addresses[0]);
    MPI_Get_address(middle.at, &addresses[1]);
    MPI_Get_address(&high, &addresses[2]);
    CHECK(addresses[0] < addresses[1] && addresses[1] < addresses[2]);
    MPI_Type_create_hindexed(3, lengths, addresses, MPI_INT, &type);
    side spread = {.type = committed(type), .count = 1}, plain = {.type = MPI_INT, .count = 3};
    pass_on(plain, (char *)want, spread, MPI_BOTTOM, MPI_COMM_SELF);
    CHECK(low == want[0] && high == want[2]);
    CHECK_BUFFER(middle, &want[1], sizeof(int));
    pass_on(spread, MPI_BOTTOM, plain, (char *)values, MPI_COMM_SELF);
    CHECK_BYTES(values, want, sizeof want);
    MPI_Type_free(&type);
    buffer_free(middle);
}

/* Frees each type where the library cannot see it, as a Fortran binding or MPI itself may. */
static void reused_handles(void) {
    Dl_info mpi;
    CHECK(dladdr(dlsym(RTLD_DEFAULT, "PMPI_Type_get_name"), &mpi));
    int (*real_free)(MPI_Datatype *) = dlsym(dlopen(mpi.dli_fname, RTLD_LAZY | RTLD_NOLOAD), "PMPI_Type_free");
    MPI_Datatype seen[40];
    int reused = 0;
    for (int round = 0; round < LENGTH(seen); round++) {
        MPI_Datatype type = seen[round] = committed(vector(30, 2, 3 + round, MPI_INT));
        for (int earlier = 0; earlier < round; earlier++)
            reused += seen[earlier] == type;
        compare_type(type, 1);
        real_free(&type);
    }
    CHECK(reused > 0);
}

static void after_reset(void) {
    MPI_Datatype type = committed(scattered(20000, 1));
    compare_type(type, 1);
    gpu_reset();
    compare_and_free(type, 1);
}

/* Each level names the one below twice: 2^40 paths lead to the leaf. */
static void shared_subtypes(void) {
    MPI_Datatype type, below;
    MPI_Type_contiguous(1, MPI_INT, &type);
    for (int level = 0; level < 40; level++) {
        below = type;
        MPI_Type_create_struct(2, (int[]){1, 0}, (MPI_Aint[]){0, 0}, (MPI_Datatype[]){below, below}, &type);
        MPI_Type_free(&below);
    }
    compare_and_free(type, 3);
}

static MPI_Datatype nested(int levels) {
    MPI_Datatype type = vector(4, 1, 2, MPI_INT);
    for (int level = 1; level < levels; level++) {
        MPI_Datatype below = type;
        MPI_Type_contiguous(1, below, &type);
        MPI_Type_free(&below);
    }
    return committed(type);
}

static void at_the_limit(void) { compare_and_free(nested(MOST_LEVELS), 2); }

static void past_the_limit(void) {
    MPI_Datatype type = nested(MOST_LEVELS + 1);
    side host = {.type = type, .count = 1, .kind = HOST};
    buffer device = buffer_new(DEVICE, 64);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    CHECK_ERROR(MPI_Send(device.at, 1, type, (rank + 1) % ranks, 0, WORLD), MPI_ERR_TYPE);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    compare_with_host(host, host, WORLD);
    buffer_free(device);
    MPI_Type_free(&type);
}

/* One element of more bytes than an `int` counts, read again and again from a small buffer. */
static void huge_element(void) {
    enum { COPIES = 2050 };
    MPI_Datatype row, type;
    MPI_Type_contiguous(MiB, MPI_BYTE, &row);
    MPI_Type_create_hvector(COPIES, 1, 0, row, &type);
    buffer source = buffer_filled(rank ? HOST : DEVICE, MiB, 1);
    if (rank == 0)
        MPI_Send(source.at, 1, committed(type), 1, 0, WORLD);
    if (rank == 1) {
        char *all = host_new(COPIES * MiB);
        MPI_Recv(all, COPIES, committed(row), 0, 0, WORLD, MPI_STATUS_IGNORE);
        for (size_t copy = 0; copy < COPIES; copy++)
            CHECK_BYTES(all + copy * MiB, source.at, MiB);
        free(all);
    }
    buffer_free(source);
    MPI_Type_free(&row);
    MPI_Type_free(&type);
}

int main(void) {
    test_start(MPI_THREAD_SINGLE);
    RUN(rows);
    RUN(faces);
    RUN(predefined);
    RUN(empty_member);
    RUN(allocations);
    RUN(between_host_variables);
    RUN(reused_handles);
    RUN(shared_subtypes);
    RUN(at_the_limit);
    RUN(after_reset);
    /* These are slow, or make the library log. */
    if (getenv("TEST_PART")) {
        RUN(scatter);
        RUN(past_the_limit);
        RUN(huge_element);
    }
    return test_finish();
}
