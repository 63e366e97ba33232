/* A profiler's side of NVTX. It prints each range as it ends. */
#include "check.h"

enum { CALLBACKS = 1, CORE2 = 5, RANGE_START = 2, RANGE_END = 3, DOMAIN_CREATE = 12 };

struct event {
    uint16_t version, size;
    uint32_t category, color_type, color, payload_type, reserved;
    uint64_t payload;
    int32_t message_type;
    const char *message;
};

struct callbacks {
    size_t size;
    int (*module_table)(int module, void ****table, unsigned *size);
};

static char *create(const char *name) { return strdup(name); }

static char *start(const char *domain, const struct event *event) {
    char *text;
    CHECK(event->size == sizeof *event && event->message_type == 1 && event->payload_type == 1);
    CHECK(asprintf(&text, "%s %s %lu", domain, event->message, event->payload) > 0);
    return text;
}

static void end(const char *domain, char *text) {
    CHECK(domain);
    printf("range: %s\n", text);
    free(text);
}

int InitializeInjectionNvtx2(const void *(*export_table)(uint32_t)) {
    const struct callbacks *callbacks = export_table(CALLBACKS);
    void ***table;
    unsigned size;
    CHECK(callbacks->size >= sizeof *callbacks);
    CHECK(callbacks->module_table(CORE2, &table, &size) && size > DOMAIN_CREATE);
    *table[DOMAIN_CREATE] = create;
    *table[RANGE_START] = start;
    *table[RANGE_END] = end;
    return 1;
}
