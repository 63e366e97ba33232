/* The buffer for buffered sends is itself device memory. Two ranks. */
#include "p2p.h"

int main(void) {
    test_start(MPI_THREAD_SINGLE);
    for (enum kind kind = DEVICE; kind < KINDS; kind++) {
        doing("a buffer of %s memory", kind_name(kind));
        buffer space = buffer_new(kind, MiB);
        void *returned;
        int bytes;
        MPI_Buffer_attach(space.at, space.bytes);
        for (int i = 0; i < 4; i++) {
            buffer out = buffer_filled(i / 2 ? HOST : DEVICE, both_protocols[i % 2], i);
            MPI_Bsend(out.at, out.bytes, MPI_BYTE, PEER, i, WORLD);
            buffer_clear(out);
            buffer_free(out);
        }
        for (int i = 3; i >= 0; i--)
            receive_pattern(DEVICE, both_protocols[i % 2], i, PEER, i, WORLD);
        MPI_Buffer_detach(&returned, &bytes);
        CHECK(returned == space.at);
        CHECK_EQ(bytes, space.bytes);
        buffer_free(space);
    }
    return test_finish();
}
