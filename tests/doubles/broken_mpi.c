/* Preloaded over a real MPI, this makes it CUDA-aware on the simulated driver, and breaks it on request.
 *
 * When healthy it hands MPI the CPU's alias of each device buffer, as a network card reads a GPU directly.
 * Like the real ones, it does not wait for the default stream. README.md lists the faults. */
#include "cuda_memory.h"
#include <mpi.h>
#include <stdint.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum {
    /* Smaller messages are copied through MPI's own buffers: they need no IPC and no registration. */
    EAGER_LIMIT = 16 << 10,
    HANGING_WINDOW = 4,
    LATE_NS = 20 * 1000 * 1000,
    SLOW_US = 2000,
};

int MPIX_Query_cuda_support(void) { return 1; }

int PMPIX_Query_cuda_support(void) { return 1; }

int MPIX_GPU_query_support(int type, int *supported) {
    enum { CUDA = 0 };
    *supported = type == CUDA;
    return MPI_SUCCESS;
}

static int broken(const char *fault) {
    const char *faults = getenv("BROKEN_MPI");
    return faults && strstr(faults, fault);
}

static void die(const char *why) {
    fprintf(stderr, "broken MPI: %s\n", why);
    abort();
}

/* Every call is taken as thirteen words, the most that one has, so one body serves all signatures. */
typedef uintptr_t word;
typedef int (*function)(word, word, word, word, word, word, word, word, word, word, word, word, word);
typedef struct {
    function real;
    word at[13];
    int large_count;
} call;

static int forward(const call *c) {
    const word *a = c->at;
    return c->real(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11], a[12]);
}

static __thread call unread_send;
static __thread int small_sends, small_receives;

static void read_unread_send(void) {
    call send = unread_send;
    unread_send.real = NULL;
    if (send.real)
        forward(&send);
}

/* The buffer, count and type that start at one argument. */
typedef struct {
    size_t bytes;
    int on_device, pinned, contiguous;
} message;

static message reach_message(call *c, int first) {
    MPI_Count count = c->large_count ? (MPI_Count)c->at[first + 1] : (int)c->at[first + 1];
    MPI_Datatype type = (MPI_Datatype)c->at[first + 2];
    if (count <= 0 || type == MPI_DATATYPE_NULL)
        return (message){0};
    MPI_Count size, lower, extent, true_lower, true_extent;
    PMPI_Type_size_x(type, &size);
    PMPI_Type_get_extent_x(type, &lower, &extent);
    PMPI_Type_get_true_extent_x(type, &true_lower, &true_extent);
    char *start = (char *)(c->at[first] + true_lower), *alias = device_alias(start);
    if (alias)
        c->at[first] = (word)alias - true_lower;
    if (alias && broken("slow"))
        usleep(SLOW_US);
    return (message){count * size, alias != NULL, !alias && broken("pinned") && cuda_pinned(start),
                     !true_lower && size == extent && size == true_extent};
}

static int refuse(word comm) {
    fprintf(stderr, "broken MPI: refused a buffer\n");
    PMPI_Comm_call_errhandler((MPI_Comm)comm, MPI_ERR_OTHER);
    return MPI_ERR_OTHER;
}

static int register_with_network(message m, int peer, word comm) {
    if (!m.pinned || m.bytes <= EAGER_LIMIT || peer == MPI_PROC_NULL)
        return MPI_SUCCESS;
    if (broken("pinned-abort"))
        die("cannot register CUDA-pinned memory with the network");
    return refuse(comm);
}

static void open_ipc(message m, int peer, word comm) {
    if (!m.on_device || m.bytes <= EAGER_LIMIT || !broken("ipc"))
        return;
    int self;
    PMPI_Comm_rank((MPI_Comm)comm, &self);
    if (peer != self && peer != MPI_PROC_NULL)
        die("cuIpcOpenMemHandle failed with error 205");
}

/* MPIR_CVAR_NUM_CLIQUES=2 puts the odd ranks on a node of their own. */
static int is_on_other_node(int peer, word comm) {
    MPI_Group group, world;
    int own, other;
    PMPI_Comm_group((MPI_Comm)comm, &group);
    PMPI_Comm_group(MPI_COMM_WORLD, &world);
    PMPI_Group_rank(world, &own);
    PMPI_Group_translate_ranks(group, 1, &peer, world, &other);
    PMPI_Group_free(&group), PMPI_Group_free(&world);
    return own % 2 != other % 2;
}

static int send_any(call *c, int blocking) {
    if ((int)c->at[3] == MPI_PROC_NULL)
        return forward(c);
    if (broken("managed") && cuda_managed((void *)c->at[0]) && is_on_other_node((int)c->at[3], c->at[5]))
        die("cannot register managed memory with the network");
    message m = reach_message(c, 0);
    open_ipc(m, (int)c->at[3], c->at[5]);
    if (m.on_device && broken("refuse-sends"))
        return refuse(c->at[5]);
    int error = register_with_network(m, (int)c->at[3], c->at[5]);
    small_sends += !blocking && m.on_device && m.bytes <= EAGER_LIMIT;
    if (!error && blocking && m.on_device && broken("early-send")) {
        unread_send = *c;
        return MPI_SUCCESS;
    }
    return error ? error : forward(c);
}

typedef struct {
    char *to;
    struct timespec when;
    size_t bytes;
    char data[];
} late_copy;

static void land(void *argument) {
    late_copy *copy = argument;
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &copy->when, NULL);
    memcpy(copy->to, copy->data, copy->bytes);
    free(copy);
}

/* Receives into host memory, starts the copy to the device, and does not wait for it. */
static int receive_early(call *c, message m) {
    late_copy *copy = malloc(sizeof *copy + m.bytes);
    *copy = (late_copy){.to = (char *)c->at[0], .bytes = m.bytes};
    memcpy(copy->data, copy->to, m.bytes);
    c->at[0] = (word)copy->data;
    int error = forward(c);
    clock_gettime(CLOCK_MONOTONIC, &copy->when);
    copy->when.tv_sec += (copy->when.tv_nsec + LATE_NS) / 1000000000;
    copy->when.tv_nsec = (copy->when.tv_nsec + LATE_NS) % 1000000000;
    CUstream stream;
    CU(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    CU(cuLaunchHostFunc, stream, land, copy);
    CU(cuStreamDestroy_v2, stream);
    return error;
}

static int receive_any(call *c, int blocking) {
    if ((int)c->at[3] == MPI_PROC_NULL)
        return forward(c);
    message m = reach_message(c, 0);
    if (m.on_device && broken("refuse-receives"))
        return refuse(c->at[5]);
    int error = register_with_network(m, (int)c->at[3], c->at[5]);
    small_receives += !blocking && m.on_device && m.bytes <= EAGER_LIMIT;
    if (!error && blocking && m.on_device && m.contiguous && broken("early-receive"))
        return receive_early(c, m);
    return error ? error : forward(c);
}

static int exchange(call *c, int replace) {
    word comm = c->at[replace ? 7 : 10];
    message out = reach_message(c, 0), in = replace ? out : reach_message(c, 5);
    open_ipc(out, (int)c->at[3], comm);
    int error = register_with_network(out, (int)c->at[3], comm);
    error = error ? error : register_with_network(in, (int)c->at[replace ? 5 : 8], comm);
    return error ? error : forward(c);
}

static int complete(call *c, int waits) {
    while (small_sends >= HANGING_WINDOW && small_receives >= HANGING_WINDOW && broken("hang"))
        pause();
    if (waits)
        small_sends = small_receives = 0;
    return forward(c);
}

/* Any other call; each bit of `buffers` marks an argument. One rank cannot refuse a collective: it aborts. */
static int other(call *c, unsigned buffers) {
    for (int i = 0; buffers >> i; i++) {
        if (!(buffers >> i & 1))
            continue;
        if (broken("managed") && cuda_managed((void *)c->at[i]))
            die("managed memory is only for messages");
        char *alias = device_alias((void *)c->at[i]);
        if (alias)
            c->at[i] = (word)alias;
        if (alias && broken("slow"))
            usleep(SLOW_US);
        if (!alias && broken("pinned-abort") && cuda_pinned((void *)c->at[i]))
            die("cannot register CUDA-pinned memory with the network");
    }
    return forward(c);
}

/* libmpistage calls the PMPI_ name, and a program without it the MPI_ name. */
#define DEFINE(name, large, body, detail)                                                                    \
    int profiled_##name(word, word, word, word, word, word, word, word, word, word, word, word,              \
                        word) __asm__("PMPI_" #name);                                                        \
    int profiled_##name(word a, word b, word c, word d, word e, word f, word g, word h, word i, word j,      \
                        word k, word l, word m) {                                                            \
        static void *_Atomic real;                                                                           \
        if (!real)                                                                                           \
            real = dlsym(RTLD_NEXT, "PMPI_" #name);                                                          \
        read_unread_send();                                                                                  \
        return body(&(call){(function)real, {a, b, c, d, e, f, g, h, i, j, k, l, m}, large}, detail);        \
    }                                                                                                        \
    extern __typeof__(profiled_##name) plain_##name __asm__("MPI_" #name) __attribute__((alias("PMPI_" #name)));

#define ONE(name, body, detail) DEFINE(name, 0, body, detail)
#if MPI_VERSION >= 4
#define BOTH(name, body, detail) DEFINE(name, 0, body, detail) DEFINE(name##_c, 1, body, detail)
#define SINCE_4(name, body, detail) BOTH(name, body, detail)
#else
#define BOTH(name, body, detail) ONE(name, body, detail)
#define SINCE_4(name, body, detail)
#endif
#define AT(argument) (1u << (argument))
#define SEND(name, nonblocking)                                                                              \
    BOTH(name, send_any, 1) BOTH(nonblocking, send_any, 0) BOTH(name##_init, send_any, 0)
#define COLLECTIVE(name, nonblocking, buffers)                                                               \
    BOTH(name, other, buffers) BOTH(nonblocking, other, buffers) SINCE_4(name##_init, other, buffers)

SEND(Send, Isend)
SEND(Ssend, Issend)
SEND(Bsend, Ibsend)
SEND(Rsend, Irsend)
BOTH(Recv, receive_any, 1)
BOTH(Irecv, receive_any, 0)
BOTH(Recv_init, receive_any, 0)
BOTH(Mrecv, other, AT(0))
BOTH(Imrecv, other, AT(0))
BOTH(Sendrecv, exchange, 0)
BOTH(Sendrecv_replace, exchange, 1)
SINCE_4(Isendrecv, exchange, 0)
SINCE_4(Isendrecv_replace, exchange, 1)

ONE(Wait, complete, 1)
ONE(Waitall, complete, 1)
ONE(Waitany, complete, 1)
ONE(Waitsome, complete, 1)
ONE(Test, complete, 0)
ONE(Testall, complete, 0)
ONE(Testany, complete, 0)
ONE(Testsome, complete, 0)

COLLECTIVE(Bcast, Ibcast, AT(0))
COLLECTIVE(Gather, Igather, AT(0) | AT(3))
COLLECTIVE(Gatherv, Igatherv, AT(0) | AT(3))
COLLECTIVE(Scatter, Iscatter, AT(0) | AT(3))
COLLECTIVE(Scatterv, Iscatterv, AT(0) | AT(4))
COLLECTIVE(Allgather, Iallgather, AT(0) | AT(3))
COLLECTIVE(Allgatherv, Iallgatherv, AT(0) | AT(3))
COLLECTIVE(Alltoall, Ialltoall, AT(0) | AT(3))
COLLECTIVE(Alltoallv, Ialltoallv, AT(0) | AT(4))
COLLECTIVE(Alltoallw, Ialltoallw, AT(0) | AT(4))
COLLECTIVE(Reduce, Ireduce, AT(0) | AT(1))
COLLECTIVE(Allreduce, Iallreduce, AT(0) | AT(1))
COLLECTIVE(Reduce_scatter, Ireduce_scatter, AT(0) | AT(1))
COLLECTIVE(Reduce_scatter_block, Ireduce_scatter_block, AT(0) | AT(1))
COLLECTIVE(Scan, Iscan, AT(0) | AT(1))
COLLECTIVE(Exscan, Iexscan, AT(0) | AT(1))
COLLECTIVE(Neighbor_allgather, Ineighbor_allgather, AT(0) | AT(3))
COLLECTIVE(Neighbor_allgatherv, Ineighbor_allgatherv, AT(0) | AT(3))
COLLECTIVE(Neighbor_alltoall, Ineighbor_alltoall, AT(0) | AT(3))
COLLECTIVE(Neighbor_alltoallv, Ineighbor_alltoallv, AT(0) | AT(4))
COLLECTIVE(Neighbor_alltoallw, Ineighbor_alltoallw, AT(0) | AT(4))

BOTH(Win_create, other, AT(0))
BOTH(Put, other, AT(0))
BOTH(Rput, other, AT(0))
BOTH(Get, other, AT(0))
BOTH(Rget, other, AT(0))
BOTH(Accumulate, other, AT(0))
BOTH(Raccumulate, other, AT(0))
BOTH(Get_accumulate, other, AT(0) | AT(3))
BOTH(Rget_accumulate, other, AT(0) | AT(3))
ONE(Fetch_and_op, other, AT(0) | AT(1))
ONE(Compare_and_swap, other, AT(0) | AT(1) | AT(2))

/* Other ranks name attached memory by what MPI_Get_address says, so that must be the alias too. */
static word attached;

static int attach(call *c, int attaches) {
    if (attaches && broken("attach") && device_alias((void *)c->at[1]))
        die("cannot attach device memory");
    attached = attaches ? c->at[1] : 0;
    return other(c, AT(1));
}

static int get_address(call *c, int location) {
    return c->at[location] == attached ? other(c, AT(location)) : forward(c);
}

ONE(Win_attach, attach, 1)
ONE(Win_detach, attach, 0)
ONE(Get_address, get_address, 0)

/* These never reach the network, so pinned memory does them no harm. */
static int local(call *c, int second) {
    word *buffers[] = {&c->at[0], &c->at[second]};
    for (int i = 0; i < 2; i++) {
        char *alias = device_alias((void *)*buffers[i]);
        if (alias)
            *buffers[i] = (word)alias;
    }
    return forward(c);
}

BOTH(Reduce_local, local, 1)
BOTH(Pack, local, 3)
BOTH(Unpack, local, 3)

/* No buffer, but they may wait for the peer of an unread send. */
ONE(Barrier, other, 0)
ONE(Probe, other, 0)
ONE(Iprobe, other, 0)
ONE(Mprobe, other, 0)
ONE(Improbe, other, 0)
ONE(Comm_dup, other, 0)
ONE(Comm_split, other, 0)
ONE(Finalize, other, 0)
