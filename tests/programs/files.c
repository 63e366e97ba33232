/* Every way to read and to write a file, against the file's bytes as the system gives them. */
#include "by_name.h"
#include <fcntl.h>

#define PATH "test-file"

enum access { READ, WRITE };
enum form { BLOCKING, NONBLOCKING, SPLIT, FORMS };
enum pointer { OWN, EXPLICIT, SHARED };

static const struct way {
    const char *suffix;
    enum pointer pointer;
    int is_collective;
} ways[] = {
    {"", OWN, 0},     {"_at", EXPLICIT, 0},     {"_shared", SHARED, 0},
    {"_all", OWN, 1}, {"_at_all", EXPLICIT, 1}, {"_ordered", SHARED, 1},
};

static MPI_File file;
static int descriptor;

static int exists(struct way way, enum form form) {
    return form == SPLIT ? way.is_collective : form == BLOCKING || !(way.is_collective && way.pointer == SHARED);
}

static MPI_Status call(enum access access, struct way way, enum form form, int large, MPI_Offset offset, char *at,
                       int count, MPI_Datatype type) {
    const char *verb = access == WRITE ? "write" : "read";
    char name[48];
    MPI_Status status;
    MPI_Request request;
    words list = {0};
    PUSH(list, file);
    if (way.pointer == EXPLICIT)
        PUSH(list, offset);
    PUSH(list, at);
    PUSH(list, count);
    PUSH(list, type);
    PUSH(list, form == NONBLOCKING ? (void *)&request : &status);
    snprintf(name, sizeof name, "File_%s%s%s%s", form == NONBLOCKING ? "i" : "", verb, way.suffix,
             form == SPLIT ? "_begin" : "");
    CHECK_EQ(call_sized(name, large, list), MPI_SUCCESS);
    if (form == NONBLOCKING)
        MPI_Wait(&request, &status);
    snprintf(name, sizeof name, "File_%s%s_end", verb, way.suffix);
    if (form == SPLIT)
        CHECK_EQ(call_sized(name, 0, (words){{(word)file, (word)at, (word)&status}, 3}), MPI_SUCCESS);
    return status;
}

/* The ranks' parts follow each other in the file. In memory, the ints lie `stride` apart. */
static void play(enum access access, struct way way, enum form form, int stride, uint64_t seed) {
    uint64_t dice = seed;
    int count = (int[]){3, 1000, 40000}[random_below(&dice, 3)], large = random_below(&dice, 2);
    enum kind kind = random_below(&dice, 2) ? DEVICE : DEVICE + random_below(&dice, KINDS - DEVICE);
    doing("access %d%s, form %d, %d ints, stride %d, %s memory", access, way.suffix, form, count, stride,
          kind_name(kind));
    size_t bytes = count * sizeof(int);
    MPI_Offset offset = rank * bytes;
    buffer data = buffer_filled(kind, bytes * stride, seed * 64 + rank);
    int *in_memory = host_new(data.bytes), *in_file = host_new(bytes), *written = host_new(bytes);
    pattern(in_memory, data.bytes, seed * 64 + rank);
    pattern(in_file, bytes, seed * 64 + 32 + rank);
    CHECK_EQ(pwrite(descriptor, in_file, bytes, offset), bytes);
    for (int i = 0; i < count; i++)
        access == WRITE ? (in_file[i] = in_memory[i * stride]) : (in_memory[i * stride] = in_file[i]);

    MPI_Datatype type;
    MPI_Type_create_resized(MPI_INT, 0, stride * sizeof(int), &type);
    MPI_Type_commit(&type);
    MPI_Barrier(WORLD);
    way.pointer == SHARED ? MPI_File_seek_shared(file, 0, MPI_SEEK_SET) : MPI_File_seek(file, offset, MPI_SEEK_SET);
    int takes_turns = way.pointer == SHARED && !way.is_collective;
    for (int turn = 0; turn < ranks; turn++) {
        if (turn == (takes_turns ? rank : 0)) {
            MPI_Status status = call(access, way, form, large, offset, data.at, count, stride > 1 ? type : MPI_INT);
            CHECK_BUFFER(data, in_memory, data.bytes);
            if (form == BLOCKING && !way.is_collective)
                CHECK_EQ(count_of(&status, type), count);
        }
        MPI_Barrier(WORLD);
    }
    CHECK_EQ(pread(descriptor, written, bytes, offset), bytes);
    CHECK_BYTES(written, in_file, bytes);
    MPI_Barrier(WORLD);
    MPI_Type_free(&type);
    buffer_free(data), free(in_memory), free(in_file), free(written);
}

static void every_way(void) {
    uint64_t seed = 0;
    for (int i = 0; i < LENGTH(ways); i++)
        for (enum form form = 0; form < FORMS; form++)
            for (int stride = 1; stride <= 2 && exists(ways[i], form); stride++) {
                play(WRITE, ways[i], form, stride, ++seed);
                play(READ, ways[i], form, stride, ++seed);
            }
}

static void past_the_end(void) {
    char contents[700];
    pattern(contents, sizeof contents, 1);
    MPI_File_set_size(file, 0);
    MPI_Barrier(WORLD);
    CHECK_EQ(pwrite(descriptor, contents, sizeof contents, 0), sizeof contents);
    MPI_Barrier(WORLD);
    buffer data = buffer_new(DEVICE, 5000);
    MPI_Status status;
    MPI_File_read_at(file, 0, data.at, data.bytes, MPI_BYTE, &status);
    CHECK_EQ(count_of(&status, MPI_BYTE), sizeof contents);
    CHECK_BUFFER(data, contents, sizeof contents);
    buffer_free(data);
}

/* MPI's own error comes back, and the buffer stays as it was. */
static void refused_read(void) {
    MPI_File write_only;
    char host[100];
    buffer data = buffer_new(DEVICE, sizeof host);
    CHECK_ERROR(MPI_File_open(WORLD, PATH, MPI_MODE_WRONLY, MPI_INFO_NULL, &write_only), MPI_SUCCESS);
    int class = error_class(MPI_File_read(write_only, host, sizeof host, MPI_BYTE, MPI_STATUS_IGNORE));
    CHECK(class != MPI_SUCCESS);
    CHECK_ERROR(MPI_File_read(write_only, data.at, sizeof host, MPI_BYTE, MPI_STATUS_IGNORE), class);
    CHECK_BUFFER(data, "", 0);
    MPI_File_close(&write_only);
    buffer_free(data);
}

int main(void) {
    test_start(MPI_THREAD_SINGLE);
    CHECK_ERROR(MPI_File_open(WORLD, PATH, MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file), MPI_SUCCESS);
    MPI_File_set_errhandler(file, MPI_ERRORS_ARE_FATAL);
    CHECK((descriptor = open(PATH, O_RDWR)) >= 0);
    RUN(every_way);
    RUN(past_the_end);
    MPI_File_close(&file);
    RUN(refused_read);
    return test_finish();
}
