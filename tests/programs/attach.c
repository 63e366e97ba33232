/* The buffer for buffered sends is itself device memory. Two ranks. */
#include "by_name.h"
#include "p2p.h"

/* MPI 4.1 gave communicators buffers of their own. */
#define HAS_COMM_BUFFERS (10 * MPI_VERSION + MPI_SUBVERSION >= 41)

static void call(int detaches, int to_comm, int large, word pointer, word size) {
    const char *names[] = {"Buffer_attach", "Buffer_detach", "Comm_attach_buffer", "Comm_detach_buffer"};
    words list = {0};
    if (to_comm)
        PUSH(list, WORLD);
    PUSH(list, pointer);
    PUSH(list, size);
    CHECK_EQ(call_sized(names[2 * to_comm + detaches], large, list), MPI_SUCCESS);
}

int main(void) {
    test_start(MPI_THREAD_SINGLE);
    for (enum kind kind = DEVICE; kind < KINDS; kind++) {
        doing("a buffer of %s memory", kind_name(kind));
        buffer space = buffer_new(kind, MiB);
        void *returned;
        MPI_Count bytes = 0;
        int large = kind % 2, to_comm = HAS_COMM_BUFFERS && kind >= VMM;
        call(0, to_comm, large, (word)space.at, space.bytes);
        for (int i = 0; i < 4; i++) {
            buffer out = buffer_filled(i / 2 ? HOST : DEVICE, both_protocols[i % 2], i);
            MPI_Bsend(out.at, out.bytes, MPI_BYTE, PEER, i, WORLD);
            buffer_clear(out);
            buffer_free(out);
        }
        for (int i = 3; i >= 0; i--)
            receive_pattern(DEVICE, both_protocols[i % 2], i, PEER, i, WORLD);
        call(1, to_comm, large, (word)&returned, (word)&bytes);
        CHECK(returned == space.at);
        CHECK_EQ(bytes, space.bytes);
        buffer_free(space);
    }
    return test_finish();
}
