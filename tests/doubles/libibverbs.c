/* A libibverbs with one adapter, which cannot register CUDA-pinned memory.
 *
 * Signatures and structures come from rdma-core's header, symbol versions from libibverbs.map. As in
 * rdma-core, the device list ends in NULL, a constructor fails with NULL and errno, and a destructor with an
 * error number. The kernel reports pages that it cannot pin as EFAULT. README.md lists the settings. */
#include "cuda_memory.h"
#include <errno.h>
#include <infiniband/verbs.h>
#include <string.h>

/* The header hides this symbol behind an inline function. */
#undef ibv_reg_mr

static struct ibv_device adapter = {
    .node_type = IBV_NODE_CA, .transport_type = IBV_TRANSPORT_IB, .name = "double_0", .dev_name = "uverbs0"};
static _Atomic int lists, contexts, domains, regions;

static int behaves(const char *how) {
    const char *setting = getenv("BROKEN_VERBS");
    return !strcmp(setting ? setting : "pinned", how);
}

static void *fail(int error) {
    errno = error;
    return NULL;
}

__attribute__((destructor)) static void report_leaks(void) {
    if (lists || contexts || domains || regions)
        fprintf(stderr, "verbs double: leaked %d lists, %d contexts, %d domains, %d regions\n", lists, contexts,
                domains, regions);
}

struct ibv_device **ibv_get_device_list(int *count) {
    int adapters = !behaves("no-adapter") && !behaves("no-kernel");
    if (count)
        *count = adapters;
    if (behaves("no-kernel"))
        return fail(ENOSYS);
    struct ibv_device **list = calloc(2, sizeof *list);
    list[0] = adapters ? &adapter : NULL;
    lists++;
    return list;
}

void ibv_free_device_list(struct ibv_device **list) {
    lists--;
    free(list);
}

const char *ibv_get_device_name(struct ibv_device *device) { return device->name; }

struct ibv_context *ibv_open_device(struct ibv_device *device) {
    if (behaves("no-access"))
        return fail(EACCES);
    struct ibv_context *context = calloc(1, sizeof *context);
    context->device = device;
    contexts++;
    return context;
}

int ibv_close_device(struct ibv_context *context) {
    contexts--;
    free(context);
    return 0;
}

/* `handle` counts the domain's regions. */
struct ibv_pd *ibv_alloc_pd(struct ibv_context *context) {
    struct ibv_pd *domain = calloc(1, sizeof *domain);
    domain->context = context;
    domains++;
    return domain;
}

int ibv_dealloc_pd(struct ibv_pd *domain) {
    if (domain->handle)
        return errno = EBUSY;
    domains--;
    free(domain);
    return 0;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *domain, void *address, size_t bytes, int access) {
    int remote_writes = access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC);
    if (!bytes || (remote_writes && !(access & IBV_ACCESS_LOCAL_WRITE)))
        return fail(EINVAL);
    if (behaves("no-locked-memory"))
        return fail(ENOMEM);
    if (behaves("pinned") && (cuda_pinned(address) || cuda_pinned((char *)address + bytes - 1)))
        return fail(EFAULT);
    struct ibv_mr *region = malloc(sizeof *region);
    *region = (struct ibv_mr){.context = domain->context, .pd = domain, .addr = address, .length = bytes};
    domain->handle++;
    regions++;
    return region;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *domain, void *address, size_t bytes, uint64_t iova,
                                unsigned access) {
    (void)iova;
    return ibv_reg_mr(domain, address, bytes, (int)access);
}

int ibv_dereg_mr(struct ibv_mr *region) {
    region->pd->handle--;
    regions--;
    free(region);
    return 0;
}
