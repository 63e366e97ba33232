/* Preloaded under MPICH, which polls UCX without ever giving up its core: with more busy threads than cores,
 * each message would cost a time slice. */
#include <dlfcn.h>
#include <sched.h>
#include <stddef.h>

enum { POLLS_BEFORE_YIELD = 16 };

unsigned ucp_worker_progress(void *worker) {
    static unsigned (*real)(void *);
    static __thread unsigned idle;
    if (!real) /* RTLD_NEXT would miss an MPI that was opened with RTLD_LOCAL. */
        real = dlsym(dlopen("libucp.so.0", RTLD_LAZY | RTLD_NOLOAD), "ucp_worker_progress");
    unsigned events = real(worker);
    if (!events && ++idle % POLLS_BEFORE_YIELD == 0)
        sched_yield();
    return events;
}
