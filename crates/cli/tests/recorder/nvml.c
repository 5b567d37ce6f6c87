/* A mock of libnvidia-ml.so.1, with the layouts and result codes of nvml.h.
 * The environment variable STAND_IN selects a failure to inject: no-driver, hang, crash or old-driver.
 * TRACE names a file that GPU 0 replays. Each line has the fields of TracePoint, and holds from its time on. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { SUCCESS, INVALID_ARGUMENT = 2, NOT_SUPPORTED, NO_PERMISSION, NOT_FOUND = 6, INSUFFICIENT_SIZE,
       DRIVER_NOT_LOADED = 9, FUNCTION_NOT_FOUND = 13, GPU_IS_LOST = 15, ARGUMENT_VERSION_MISMATCH = 25 };
typedef unsigned long long u64;
typedef struct {
    const char *uuid, *name;
    unsigned utilization, used_gib, supports_gpm, mig_instance_id;
    int error_code;
} Device;
typedef struct { unsigned gpu, memory; } Utilization;
typedef struct { u64 total, free, used; } Memory;
typedef struct { unsigned version; u64 total, reserved, free, used; } Memory_v2;
typedef struct { unsigned pid; u64 usedGpuMemory; unsigned gpuInstanceId, computeInstanceId; } ProcessInfo;
typedef struct { unsigned version, isSupportedDevice; } GpmSupport;
typedef struct { double seconds, utilization, sm_activity, occupancy, tensor, dram, watts, used_gib; } TracePoint;
typedef struct { unsigned utilization; TracePoint point; } GpmSample;
typedef struct { unsigned pid; u64 timeStamp; unsigned smUtil, memUtil, encUtil, decUtil; } ProcessUtilization;
typedef struct { unsigned metricId; int nvmlReturn; double value; const char *shortName, *longName, *unit; } GpmMetric;
typedef struct { unsigned version, numMetrics; GpmSample *sample1, *sample2; GpmMetric metrics[]; } GpmMetricsGet;

enum { GPU_COUNT = 4, DEVICE_COUNT = 6 };
static Device devices[DEVICE_COUNT] = {
    {"GPU-aaaa", "NVIDIA H100", .utilization = 80, .used_gib = 10, .supports_gpm = 1},
    {"GPU-bbbb", "NVIDIA A40", .utilization = 0, .used_gib = 1},
    {"GPU-cccc", "NVIDIA A40", .error_code = GPU_IS_LOST},
    {"GPU-dddd", "NVIDIA A40", .error_code = NO_PERMISSION},
    {"MIG-eeee", "NVIDIA H100 MIG 1g.10gb", .utilization = 30, .used_gib = 3, .mig_instance_id = 1},
    {"MIG-ffff", "NVIDIA A100 MIG 1g.10gb", .used_gib = 2, .mig_instance_id = 2},
};

static int is_failure_injected(const char *failure) {
    return getenv("STAND_IN") && !strcmp(getenv("STAND_IN"), failure);
}
static int copy_string(const char *text, char *out, unsigned size) {
    return (unsigned)snprintf(out, size, "%s", text) < size ? SUCCESS : INSUFFICIENT_SIZE;
}
static int get_physical_gpu_status(Device *device) {
    return device->mig_instance_id ? NOT_SUPPORTED : device->error_code;
}

static double start_time;
static double get_time(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}
/* Returns the current point of the trace, and applies it to GPU 0. */
static TracePoint replay_trace(void) {
    TracePoint current = {.sm_activity = -1, .watts = 300}, next;
    FILE *file = getenv("TRACE") ? fopen(getenv("TRACE"), "r") : NULL;
    if (!file) return current;
    while (fscanf(file, "%lf %lf %lf %lf %lf %lf %lf %lf", &next.seconds, &next.utilization, &next.sm_activity,
                  &next.occupancy, &next.tensor, &next.dram, &next.watts, &next.used_gib) == 8)
        if (next.seconds <= get_time() - start_time) current = next;
    fclose(file);
    devices[0].utilization = current.utilization;
    devices[0].used_gib = current.used_gib;
    return current;
}

int nvmlInit_v2(void) { return start_time = get_time(), is_failure_injected("no-driver") ? DRIVER_NOT_LOADED : SUCCESS; }
int nvmlShutdown(void) { return SUCCESS; }
int nvmlDeviceGetCount_v2(unsigned *count) { return *count = GPU_COUNT, SUCCESS; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device **out) {
    if (index >= GPU_COUNT) return INVALID_ARGUMENT;
    return devices[index].error_code == NO_PERMISSION ? NO_PERMISSION : (*out = &devices[index], SUCCESS);
}
int nvmlDeviceGetHandleByUUID(const char *uuid, Device **out) {
    for (int index = 0; index < DEVICE_COUNT; index++)
        if (!strcmp(devices[index].uuid, uuid)) return *out = &devices[index], SUCCESS;
    return NOT_FOUND;
}
int nvmlDeviceGetUUID(Device *device, char *out, unsigned size) { return copy_string(device->uuid, out, size); }
int nvmlDeviceGetName(Device *device, char *out, unsigned size) { return copy_string(device->name, out, size); }
int nvmlDeviceIsMigDeviceHandle(Device *device, unsigned *out) { return *out = device->mig_instance_id > 0, SUCCESS; }
int nvmlDeviceGetGpuInstanceId(Device *device, unsigned *out) {
    return device->mig_instance_id ? (*out = device->mig_instance_id, SUCCESS) : NOT_SUPPORTED;
}
int nvmlDeviceGetDeviceHandleFromMigDeviceHandle(Device *device, Device **out) {
    return device->mig_instance_id ? (*out = &devices[device->mig_instance_id - 1], SUCCESS) : INVALID_ARGUMENT;
}
int nvmlDeviceGetUtilizationRates(Device *device, Utilization *out) {
    while (is_failure_injected("hang")) sleep(1000);
    if (is_failure_injected("crash")) raise(SIGKILL);
    replay_trace();
    *out = (Utilization){device->utilization, 7};
    return get_physical_gpu_status(device);
}
int nvmlDeviceGetMemoryInfo(Device *device, Memory *out) {
    u64 total = (device->mig_instance_id ? 10ull : 80ull) << 30, used = (u64)device->used_gib << 30;
    *out = (Memory){total, total - used, used};
    return device->error_code;
}
int nvmlDeviceGetMemoryInfo_v2(Device *device, Memory_v2 *out) {
    Memory memory;
    if (is_failure_injected("old-driver")) return FUNCTION_NOT_FOUND;
    if (out->version != (sizeof *out | 2 << 24)) return ARGUMENT_VERSION_MISMATCH;
    nvmlDeviceGetMemoryInfo(device, &memory);
    *out = (Memory_v2){out->version, memory.total, 0, memory.free, memory.used};
    return device->error_code;
}
int nvmlDeviceGetPowerUsage(Device *device, unsigned *milliwatts) {
    return *milliwatts = replay_trace().watts * 1000, get_physical_gpu_status(device);
}
int nvmlDeviceGetEnforcedPowerLimit(Device *device, unsigned *milliwatts) {
    return *milliwatts = 700000, get_physical_gpu_status(device);
}
int nvmlDeviceGetTotalEnergyConsumption(Device *device, u64 *millijoules) {
    *millijoules = 300 * 1000 * get_time();
    return is_failure_injected("old-driver") ? NOT_SUPPORTED : get_physical_gpu_status(device);
}
/* Reports one process on GPU 0, whose PID is read from the file "gpu-user". */
int nvmlDeviceGetComputeRunningProcesses_v2(Device *device, unsigned *count, ProcessInfo *out) {
    unsigned pid = 0, capacity = *count;
    FILE *file = device == devices ? fopen("gpu-user", "r") : NULL;
    *count = file && fscanf(file, "%u", &pid) == 1;
    if (file) fclose(file);
    if (*count > capacity) return INSUFFICIENT_SIZE;
    if (*count) *out = (ProcessInfo){pid, 1 << 20, ~0u, ~0u};
    return SUCCESS;
}
int nvmlDeviceGetComputeRunningProcesses_v3(Device *device, unsigned *count, ProcessInfo *out) {
    if (is_failure_injected("old-driver")) return FUNCTION_NOT_FOUND;
    return nvmlDeviceGetComputeRunningProcesses_v2(device, count, out);
}
/* Gives that process 15%, and another user's 65%. */
int nvmlDeviceGetProcessUtilization(Device *device, ProcessUtilization *out, unsigned *count, u64 since) {
    ProcessInfo process = {0};
    unsigned process_count = 1;
    nvmlDeviceGetComputeRunningProcesses_v2(device, &process_count, &process);
    *count = 2;
    if (!out) return INSUFFICIENT_SIZE;
    out[0] = (ProcessUtilization){process.pid, since + 1, 15};
    out[1] = (ProcessUtilization){1, since + 1, 65};
    return SUCCESS;
}
int nvmlGpmQueryDeviceSupport(Device *device, GpmSupport *out) {
    return out->version == 1 ? (out->isSupportedDevice = device->supports_gpm, SUCCESS) : ARGUMENT_VERSION_MISMATCH;
}
int nvmlGpmSampleAlloc(GpmSample **out) { return *out = calloc(1, sizeof **out), SUCCESS; }
int nvmlGpmSampleFree(GpmSample *sample) { return free(sample), SUCCESS; }
int nvmlGpmSampleGet(Device *device, GpmSample *out) {
    return out->point = replay_trace(), out->utilization = device->utilization, get_physical_gpu_status(device);
}
int nvmlGpmMigSampleGet(Device *device, unsigned instance, GpmSample *out) {
    return device == devices && instance == 1
        ? (out->point = replay_trace(), out->utilization = devices[GPU_COUNT].utilization, SUCCESS) : INVALID_ARGUMENT;
}
/* Metric ID 1 is overall GPU utilization, and 5 is tensor core utilization. */
int nvmlGpmMetricsGet(GpmMetricsGet *request) {
    if (request->version != 1) return ARGUMENT_VERSION_MISMATCH;
    for (GpmMetric *metric = request->metrics; metric < request->metrics + request->numMetrics; metric++) {
        unsigned id = metric->metricId, utilization = request->sample2->utilization;
        *metric = (GpmMetric){id, id == 1 || id == 5 ? SUCCESS : NOT_SUPPORTED,
                              id == 1 ? utilization : utilization / 2.0, "", "", "%"};
        TracePoint point = request->sample2->point;
        if (point.sm_activity >= 0 && (id == 2 || id == 3 || id == 5 || id == 10)) {
            metric->nvmlReturn = SUCCESS;
            metric->value = id == 2 ? point.sm_activity : id == 3 ? point.occupancy : id == 5 ? point.tensor : point.dram;
        }
    }
    return SUCCESS;
}
