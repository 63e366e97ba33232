/* Device buffers of integers for fortran.F90. */
#include "buffer.h"

static buffer view(void *at, int count) { return (buffer){at, count * sizeof(int), host_only() ? HOST : DEVICE, NULL, 0}; }

void *device_integers(int count) { return buffer_new(DEVICE, count * sizeof(int)).at; }

void device_write(void *at, const int *values, int count) { buffer_write(view(at, count), 0, values, count * sizeof(int)); }

void device_expect(void *at, const int *values, int count, int line) {
    buffer_check("fortran.F90", line, view(at, count), values, count * sizeof(int));
}
