/* What the library exports and Open MPI 4 does not have. */
#include "by_name.h"

int main(void) {
    test_start(MPI_THREAD_SINGLE);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (enum kind kind = HOST; kind <= DEVICE; kind += DEVICE) {
        buffer data = buffer_new(kind, 64);
        MPI_Request request = MPI_REQUEST_NULL;
        words partitioned = {
            {(word)data.at, 2, 32, (word)MPI_BYTE, rank, 0, (word)WORLD, (word)MPI_INFO_NULL, (word)&request}, 9};
        CHECK_ERROR(call_by_name("MPI_Psend_init", partitioned), MPI_ERR_UNSUPPORTED_OPERATION);
        CHECK(request == MPI_REQUEST_NULL);
        /* Cut to an int, this count would be 8. */
        words large = {{(word)data.at, ((word)1 << 32) + 8, (word)MPI_BYTE, MPI_PROC_NULL, 0, (word)WORLD}, 6};
        CHECK_ERROR(call_by_name("MPI_Send_c", large), MPI_ERR_COUNT);
        buffer_free(data);
    }
    return test_finish();
}
