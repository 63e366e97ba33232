/* One message above 2 GiB: in bytes where the MPI has large counts, else in doubles. Two ranks. */
#include "p2p.h"

enum { CHUNK = 4 * 1000 * 1000, CHUNKS = 538 };

int main(void) {
    test_start(MPI_THREAD_SINGLE);
    warm_up();
    const size_t bytes = (size_t)CHUNK * CHUNKS;
    static char want[CHUNK], got[CHUNK];
    buffer whole = {.bytes = bytes, .kind = host_only() ? HOST : DEVICE};
    CUdeviceptr address;
    MPI_Status status;
    MPI_Count received;
    if (host_only())
        address = (CUdeviceptr)host_new(bytes);
    else
        CU(cuMemAlloc_v2, &address, bytes);
    whole.at = whole.base = (char *)address;
    pattern(want, CHUNK, 1);
    for (int i = 0; rank == 0 && i < CHUNKS; i++) {
        memcpy(want, &i, sizeof i);
        buffer_write(whole, (size_t)i * CHUNK, want, CHUNK);
    }
#if MPI_VERSION >= 4
    rank ? MPI_Recv_c(whole.at, bytes, MPI_BYTE, 0, 0, WORLD, &status) : MPI_Send_c(whole.at, bytes, MPI_BYTE, 1, 0, WORLD);
#else
    rank ? MPI_Recv(whole.at, bytes / 8, MPI_DOUBLE, 0, 0, WORLD, &status) : MPI_Send(whole.at, bytes / 8, MPI_DOUBLE, 1, 0, WORLD);
#endif
    if (rank == 1) {
        MPI_Get_elements_x(&status, MPI_BYTE, &received);
        CHECK_EQ(received, bytes);
        for (int i = 0; i < CHUNKS; i++) {
            doing("chunk %d", i);
            memcpy(want, &i, sizeof i);
            buffer_read(whole, (size_t)i * CHUNK, got, CHUNK);
            CHECK_BYTES(got, want, CHUNK);
        }
    }
    buffer_free(whole);
    return test_finish();
}
