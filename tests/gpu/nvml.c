/* A stand-in for libnvidia-ml.so.1, with NVML's ABI. With -DOLD_DRIVER it has only the oldest calls, and with
 * -DEARLY_535 the longer entries of those drivers.
 *
 * Each call reads the node's state anew from the file $NVML_STAND_IN, or else /run/nvml-stand-in. Sizes are MiB.
 *
 *   gpu UUID SIZE NAME         a device; they are numbered from 0, in the order of these lines
 *   mig UUID SIZE NAME         an instance of the last gpu, which is a device too
 *   use DEVICE PID SIZE KIND   replaces an earlier line; KIND is compute, mps, graphics or unsized; 0 leaves
 *   most DEVICE PID SIZE       what accounting mode has kept
 *   fault CALL WHAT            CALL is load, init, memory, list or unload; WHAT is hang, crash, abort or an error's number
 *   cost MICROSECONDS          the CPU that a list takes
 *   churn                      every process's size changes all the time
 *
 * The file's name with .log added gets a line when the library is loaded, at each fault, and for each GPU opened.
 */
#include <errno.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { SUCCESS, INVALID_ARGUMENT = 2, NOT_SUPPORTED, NO_PERMISSION, NOT_FOUND = 6, INSUFFICIENT_SIZE, VERSION_MISMATCH = 25 };
enum { MOST = 256, RESERVED = 400 << 20 };

typedef unsigned long long bytes;
typedef uintptr_t handle; /* A device's number, plus one. */
struct memory { bytes total, free, used; };
struct memory_v2 { unsigned version; bytes total, reserved, free, used; };
struct process_v1 { unsigned pid; bytes used; };
struct process_v2 { unsigned pid; bytes used; unsigned gpu_instance, compute_instance; };
struct accounts { unsigned gpu, memory; bytes most, time, started; unsigned is_running, reserved[5]; };

static struct {
    struct device { char uuid[96], name[96]; bytes size; handle parent; } devices[MOST];
    struct use { handle device; unsigned pid; bytes size; char kind[16]; } uses[MOST];
    unsigned device_count, use_count, cost, churns;
} node;

static const char *path(void) { return getenv("NVML_STAND_IN") ? getenv("NVML_STAND_IN") : "/run/nvml-stand-in"; }

static void note(const char *what) {
    char name[4096];
    snprintf(name, sizeof name, "%s.log", path());
    FILE *log = fopen(name, "a");
    if (log) fprintf(log, "%s\n", what), fclose(log);
}

static long microseconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static void add_use(struct use use) {
    unsigned at = 0;
    for (struct use *old = node.uses; at < node.use_count; old++, at++)
        if (old->device == use.device && old->pid == use.pid && !strcmp(old->kind, use.kind)) break;
    node.uses[at] = use;
    node.use_count += at == node.use_count && at < MOST - 1;
}

/* Reads the state, and returns this call's error. */
static int begin(const char *call) {
    char line[512], word[16], fault[16] = "0";
    handle gpu = 0;
    FILE *file = fopen(path(), "r");
    node.device_count = node.use_count = 0;
    while (file && fgets(line, sizeof line, file)) {
        struct device device = {0};
        struct use use = {.kind = "most"};
        char what[16];
        if (sscanf(line, "use %lu %u %llu %15s", &use.device, &use.pid, &use.size, use.kind) == 4 ||
            sscanf(line, "most %lu %u %llu", &use.device, &use.pid, &use.size) == 3) {
            use.device++, use.size <<= 20;
            add_use(use);
        } else if (sscanf(line, "fault %15s %15s", word, what) == 2) {
            if (!strcmp(word, call)) strcpy(fault, what);
        } else if (sscanf(line, "%3s %95s %llu %95[^\n]", word, device.uuid, &device.size, device.name) == 4) {
            if (!strcmp(word, "gpu")) gpu = node.device_count + 1;
            else device.parent = gpu;
            device.size <<= 20;
            node.devices[node.device_count++] = device;
        } else {
            sscanf(line, "cost %u", &node.cost);
            node.churns |= !strcmp(line, "churn\n");
        }
    }
    if (file) fclose(file);
    if (strcmp(fault, "0")) note(fault);
    while (!strcmp(fault, "hang")) pause();
    if (!strcmp(fault, "crash")) *(volatile int *)8 = 0;
    if (!strcmp(fault, "abort")) abort();
    return atoi(fault);
}

__attribute__((constructor)) static void load(void) { note("loaded"), begin("load"); }
__attribute__((destructor)) static void unload(void) { begin("unload"); }

static bytes size_on(const struct use *use, handle device) {
    int is_alive = !kill(use->pid, 0) || errno == EPERM;
    bytes churn = node.churns ? microseconds(CLOCK_MONOTONIC) / 200000 % 97 << 24 : 0;
    return use->device == device && use->size && is_alive && strcmp(use->kind, "most") ? use->size + churn : 0;
}

static int has_instances(handle device) {
    for (unsigned i = 0; i < node.device_count; i++)
        if (node.devices[i].parent == device) return 1;
    return 0;
}

/* The child of `parent` with this index; whole GPUs are those of 0. */
static int child(handle parent, unsigned index, handle *found) {
    for (unsigned i = 0; i < node.device_count; i++)
        if (node.devices[i].parent == parent && index-- == 0) return *found = i + 1, SUCCESS;
    return parent ? NOT_FOUND : INVALID_ARGUMENT;
}

static int list(handle device, const char *kind, unsigned *count, void *entries, size_t width) {
    long began = microseconds(CLOCK_THREAD_CPUTIME_ID);
    unsigned room = *count, error = begin("list");
    while (microseconds(CLOCK_THREAD_CPUTIME_ID) < began + node.cost) continue;
    if (error || has_instances(device)) return error ? error : NO_PERMISSION;
    *count = 0;
    for (struct use *use = node.uses; use < node.uses + node.use_count; use++) {
        int is_unsized = !strcmp(use->kind, "unsized");
        struct process_v2 entry = {use->pid, size_on(use, device), ~0u, ~0u};
        if (!entry.used || strcmp(is_unsized ? "compute" : use->kind, kind)) continue;
        if (is_unsized) entry.used = ~0ull;
        if (*count < room) memcpy((char *)entries + *count * width, &entry, width < sizeof entry ? width : sizeof entry);
        ++*count;
    }
    return *count > room ? INSUFFICIENT_SIZE : SUCCESS;
}

int nvmlInit_v2(void) { return begin("init"); }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, handle *device) {
    int error = child(0, index, device);
    if (!error) note(node.devices[*device - 1].uuid);
    return error;
}
int nvmlDeviceGetUUID(handle device, char *text, unsigned room) { return snprintf(text, room, "%s", node.devices[device - 1].uuid), SUCCESS; }
int nvmlDeviceGetName(handle device, char *text, unsigned room) { return snprintf(text, room, "%s", node.devices[device - 1].name), SUCCESS; }

int nvmlDeviceGetCount_v2(unsigned *count) {
    handle device;
    for (*count = 0; !child(0, *count, &device);) ++*count;
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo(handle device, struct memory *memory) {
    int error = begin("memory");
    if (error || has_instances(device)) return error ? error : NO_PERMISSION;
    *memory = (struct memory){.total = node.devices[device - 1].size, .used = RESERVED};
    for (unsigned i = 0; i < node.use_count; i++) memory->used += size_on(node.uses + i, device);
    memory->free = memory->total - memory->used;
    return SUCCESS;
}

#ifdef OLD_DRIVER
int nvmlDeviceGetComputeRunningProcesses(handle device, unsigned *count, struct process_v1 *all) { return list(device, "compute", count, all, sizeof *all); }
#elif EARLY_535
int nvmlSystemGetDriverVersion(char *text, unsigned room) { return snprintf(text, room, "535.54.03"), SUCCESS; }
int nvmlDeviceGetComputeRunningProcesses_v2(handle device, unsigned *count, struct process_v2 *all) { return list(device, "compute", count, all, sizeof *all); }
int nvmlDeviceGetComputeRunningProcesses_v3(handle device, unsigned *count, struct process_v2 *all) { return list(device, "compute", count, all, sizeof *all + 8); }
#else
int nvmlDeviceGetComputeRunningProcesses_v3(handle device, unsigned *count, struct process_v2 *all) { return list(device, "compute", count, all, sizeof *all); }
int nvmlDeviceGetMPSComputeRunningProcesses_v3(handle device, unsigned *count, struct process_v2 *all) { return list(device, "mps", count, all, sizeof *all); }
int nvmlDeviceGetGraphicsRunningProcesses_v3(handle device, unsigned *count, struct process_v2 *all) { return list(device, "graphics", count, all, sizeof *all); }
int nvmlDeviceGetMigMode(handle device, unsigned *current, unsigned *pending) { return *current = *pending = has_instances(device), SUCCESS; }
int nvmlDeviceGetMaxMigDeviceCount(handle device, unsigned *count) { return *count = has_instances(device) ? 7 : 0, SUCCESS; }
int nvmlDeviceGetMigDeviceHandleByIndex(handle device, unsigned index, handle *instance) { return child(device, index, instance); }
int nvmlDeviceGetMinorNumber(handle device, unsigned *minor) { return *minor = device - 1, SUCCESS; }

int nvmlDeviceGetMemoryInfo_v2(handle device, struct memory_v2 *memory) {
    struct memory old;
    int error = memory->version == (sizeof *memory | 2 << 24) ? nvmlDeviceGetMemoryInfo(device, &old) : VERSION_MISMATCH;
    if (!error) *memory = (struct memory_v2){memory->version, old.total, RESERVED, old.free, old.used - RESERVED};
    return error;
}

int nvmlDeviceGetAccountingStats(handle device, unsigned pid, struct accounts *accounts) {
    for (struct use *use = node.uses; use < node.uses + node.use_count; use++)
        if (use->device == device && use->pid == pid && !strcmp(use->kind, "most"))
            return *accounts = (struct accounts){.most = use->size}, SUCCESS;
    return NOT_SUPPORTED;
}
#endif
