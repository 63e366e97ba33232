/* Registers pageable and CUDA-pinned memory with the first adapter, and prints what came of each. */
#include "buffer.h"
#include <errno.h>
#include <infiniband/verbs.h>

/* By version, which also checks libibverbs.map. */
#define VERBS(name) ((__typeof__(&name))dlvsym(verbs, #name, "IBVERBS_1.1"))

int main(void) {
    void *verbs = dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD);
    CHECK(verbs);
    struct ibv_device **devices = VERBS(ibv_get_device_list)(NULL);
    struct ibv_context *context = VERBS(ibv_open_device)(devices[0]);
    struct ibv_pd *domain = VERBS(ibv_alloc_pd)(context);
    for (enum kind kind = HOST; kind <= PINNED; kind++) {
        buffer b = buffer_new(kind, MiB);
        struct ibv_mr *region = VERBS(ibv_reg_mr)(domain, b.at, b.bytes, IBV_ACCESS_LOCAL_WRITE);
        printf("%s: %s\n", kind_name(kind), region ? "registered" : strerrorname_np(errno));
        CHECK(!region || !VERBS(ibv_dereg_mr)(region));
    }
    CHECK(!VERBS(ibv_dealloc_pd)(domain) && !VERBS(ibv_close_device)(context));
    VERBS(ibv_free_device_list)(devices);
}
