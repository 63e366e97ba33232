/* Preloaded, this fails system calls that libmpistage makes, and nobody else's. README.md has the settings. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int from_library(void *caller) {
    Dl_info info;
    return dladdr(caller, &info) && strstr(info.dli_fname, "/libmpistage.");
}

/* Counts one use, lists it as the simulated driver does, and says whether it is to fail. */
static int fails(const char *name, long use) {
    const char *rule = getenv("SYSTEM_FAIL"), *list = getenv("SYSTEM_CALLS");
    int failing = 0, first_failure = 0;
    if (rule && strcspn(rule, "@") == strlen(name) && !strncmp(rule, name, strlen(name))) {
        const char *when = rule[strlen(name)] ? rule + strlen(name) + 1 : "1";
        long first = atol(when + (*when == '='));
        first_failure = use == first;
        failing = first_failure || (use > first && *when != '=');
    }
    if (list && (first_failure || !(use & (use - 1)))) {
        int file = open(list, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
        dprintf(file, "%s %ld %s\n", name, use, failing ? "failed" : "ran");
        close(file);
    }
    return failing;
}

/* Each takes at most six words and fails with -1, which is also MAP_FAILED. */
#define FAILING(symbol, name, error)                                                                         \
    long failing_##symbol(long, long, long, long, long, long) __asm__(#symbol);                              \
    long failing_##symbol(long a, long b, long c, long d, long e, long f) {                                  \
        static void *_Atomic real;                                                                           \
        static _Atomic long uses;                                                                            \
        if (!real)                                                                                           \
            real = dlsym(RTLD_NEXT, #symbol);                                                                \
        if (from_library(__builtin_return_address(0)) && fails(#name, ++uses)) {                             \
            errno = error;                                                                                   \
            return -1;                                                                                       \
        }                                                                                                    \
        return ((__typeof__(&failing_##symbol))real)(a, b, c, d, e, f);                                      \
    }

FAILING(mmap, mmap, ENOMEM)
FAILING(mmap64, mmap, ENOMEM)
FAILING(madvise, madvise, ENOMEM)
FAILING(memfd_create, memfd_create, EMFILE)
FAILING(ftruncate, ftruncate, EFBIG)
FAILING(ftruncate64, ftruncate, EFBIG)
FAILING(fallocate, fallocate, ENOSPC)
FAILING(fallocate64, fallocate, ENOSPC)
FAILING(socket, socket, EMFILE)
FAILING(bind, bind, EADDRINUSE)
FAILING(listen, listen, EADDRINUSE)
FAILING(connect, connect, ECONNREFUSED)
FAILING(accept, accept, EMFILE)
FAILING(accept4, accept, EMFILE)
FAILING(getsockopt, getsockopt, ENOBUFS)
FAILING(setsockopt, setsockopt, ENOBUFS)
FAILING(send, send, ENOBUFS)
FAILING(sendmsg, sendmsg, ETOOMANYREFS)
FAILING(recv, recv, ENOMEM)
FAILING(recvmsg, recvmsg, ENOMEM)
