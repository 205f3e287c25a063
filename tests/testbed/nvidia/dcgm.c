/* A stand-in for libdcgm and the engine behind it, for DCGM 3 and 4. It opens no socket. */
#include "script.h"
#include <stdint.h>

enum { OK = 0, VERSION_MISMATCH = -12, GPU_IS_LOST = -18, NOT_CONNECTED = -21, NO_MODULE = -33 };
enum { GPU = 1, SWITCH = 3 };

typedef struct {
    uint32_t system, health;
    char message[1024];
    uint32_t code, entity_group, entity;
} Incident;

typedef struct {
    uint32_t version, overall, count;
    Incident incidents[];
} Response;

/* Where dcgmDeviceAttributes_v3 keeps its identifiers. */
typedef struct {
    char before[3124], brand[256], name[256], bus_id[256], serial[256], uuid[256];
} Attributes;

static uint32_t members[4], watches;

static void record(const char *call, const char *address) {
    FILE *calls = fopen(beside("calls"), "a");
    fprintf(calls, "%s %s\n", call, address);
    fclose(calls);
}

/* A handle is the number of the engine's run, so none outlives a restart. */
#define CONNECTED \
    load_script(); \
    if ((long)handle != value_of(line("run")) || line("down")) return NOT_CONNECTED

static int connect_to(const char *address, void **handle) {
    load_script();
    record("connect", address);
    *handle = (void *)value_of(line("run"));
    return line("down") ? NOT_CONNECTED : OK;
}

int dcgmConnect_v2(const char *address, void *options, void **handle) {
    return connect_to(address, handle);
}

int dcgmConnect_v3(const char *address, void *options, void **handle) {
    return connect_to(strstr(address, "://") + 3, handle);
}

int dcgmStartEmbedded(int mode, void **handle) { return record("embedded", ""), OK; }
int dcgmInit(void) { return OK; }
int dcgmDisconnect(void *handle) { return OK; }
const char *dcgmErrorString(int code) { return "Scripted error"; }

int dcgmGetAllSupportedDevices(void *handle, unsigned *ids, int *count) {
    CONNECTED;
    *count = 0;
    for (int id = 0; line("%d/pci", id); id++)
        if (!line("%d/skipped", id)) ids[(*count)++] = id;
    return OK;
}

int dcgmGetEntityGroupEntities(void *handle, int group, unsigned *ids, int *count, unsigned flags) {
    CONNECTED;
    if (group != SWITCH || !line("switches")) return NO_MODULE;
    for (*count = 0; *count < value_of(line("switches")); ++*count) ids[*count] = *count;
    return OK;
}

int dcgmGetDeviceAttributes(void *handle, unsigned id, Attributes *attributes) {
    CONNECTED;
    strcpy(attributes->bus_id, line("%d/pci", id)->text);
    strcpy(attributes->uuid, line("%d/uuid", id)->text);
    return OK;
}

int dcgmGroupCreate(void *handle, int type, const char *name, void **group) {
    CONNECTED;
    memset(members, 0, sizeof members);
    watches = 0;
    *group = (void *)2;
    return OK;
}

int dcgmGroupDestroy(void *handle, void *group) {
    CONNECTED;
    return OK;
}

int dcgmGroupAddEntity(void *handle, void *group, unsigned entity_group, unsigned id) {
    CONNECTED;
    if (entity_group == GPU && line("%d/refused", id)) return GPU_IS_LOST;
    members[entity_group] |= 1 << id;
    return OK;
}

int dcgmHealthSet(void *handle, void *group, uint32_t systems) {
    CONNECTED;
    watches = systems;
    return OK;
}

int dcgmHealthCheck(void *handle, void *group, Response *response) {
    misbehave();
    CONNECTED;
    if (response->version != 0x0401050c && response->version != 0x0510500c) return VERSION_MISMATCH;
    response->count = response->overall = 0;
    Line *found;
    for (int number = 0; (found = line("incident.%d", number)); number++) {
        Incident *new = &response->incidents[response->count];
        sscanf(found->text, "%u %u %u %u %u %[^\n]", &new->system, &new->health, &new->code,
               &new->entity_group, &new->entity, new->message);
        int is_member = !new->entity_group || members[new->entity_group] >> new->entity & 1;
        response->count += is_member && (watches & new->system) == new->system;
    }
    /* The slots past the count are not cleared. */
    response->incidents[response->count] = (Incident){0x10, 20, "stale", 80, GPU, 0};
    return OK;
}
