// The libcuda.so.1 functions that CuPy, numba-cuda and accelboost call, for two H100-like GPUs.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "emulator.h"

enum { MAX_PARAMETER_BYTES = 4096, MAX_SHARED_BYTES = 48 << 10, MAX_REGISTERS = 1 << 16 };
enum { MAX_GRID_X = 0x7FFFFFFF, MAX_GRID_Y = 0xFFFF, MAX_BLOCK_Z = 64, MAX_CONTEXT_DEPTH = 16 };

struct settings settings;
struct traffic traffic;
pthread_mutex_t device_lock = PTHREAD_MUTEX_INITIALIZER;
__thread int current_gpu = NO_GPU;

#define RETURN_VIA(output, value) (*(output) = (value), SUCCESS)
#define IS_GPU(gpu) ((gpu) >= 0 && (gpu) < N_GPUS)

static int return_not_supported(void) { return NOT_SUPPORTED; }

int cuGetProcAddress_v2(const char *name, void **function, int version, u64 flags, int *status) {
  static void *self;
  if (!self) self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  *function = dlsym(self, name);
  if (!*function) *function = return_not_supported;
  if (status) *status = SUCCESS;
  return SUCCESS;
}

// NVIDIA's compilers request the driver's private functions, but work without them.
int cuGetExportTable(void **table, const void *name) {
  *table = 0;
  return NOT_SUPPORTED;
}

int cuInit(unsigned flags) { return SUCCESS; }
int cuDriverGetVersion(int *version) { return RETURN_VIA(version, CUDA_VERSION); }
int cuGetErrorName(int status, char **name) { return asprintf(name, "CUDA error %d", status) < 0; }
int cuGetErrorString(int status, char **text) {
  return RETURN_VIA(text, "rejected by the emulator");
}

// Devices

int cuDeviceGetCount(int *count) { return RETURN_VIA(count, N_GPUS); }

int cuDeviceGet(int *gpu, int ordinal) {
  return IS_GPU(ordinal) ? RETURN_VIA(gpu, ordinal) : INVALID_DEVICE;
}

int cuDeviceGetName(char *name, int length, int gpu) {
  snprintf(name, length, "emulated GPU");
  return IS_GPU(gpu) ? SUCCESS : INVALID_DEVICE;
}

int cuDeviceGetUuid(char *uuid, int gpu) {
  memset(uuid, gpu, 16);
  return SUCCESS;
}

static int get_device_attribute(int attribute) {
  switch (attribute) {  // CUdevice_attribute
    case 1: case 2: case 3: return MAX_THREADS;  // in a block, and along its x and y
    case 4: return MAX_BLOCK_Z;
    case 5: return MAX_GRID_X;
    case 6: case 7: return MAX_GRID_Y;
    case 8: return MAX_SHARED_BYTES;
    case 10: return WARP_SIZE;
    case 16: return settings.processors;
    case 39: return 2 * MAX_THREADS;  // per multiprocessor
    case 41: return 1;                // unified addressing
    case 75: return 9;                // major compute capability
    case 97: return settings.shared_bytes;  // opt-in shared memory per block
    default: return 0;
  }
}

int cuDeviceGetAttribute(int *value, int attribute, int gpu) {
  return IS_GPU(gpu) ? RETURN_VIA(value, get_device_attribute(attribute)) : INVALID_DEVICE;
}

// Contexts. A GPU has only a primary context, whose handle is the device ordinal plus one.

int cuDevicePrimaryCtxRetain(long *context, int gpu) { return RETURN_VIA(context, gpu + 1); }
int cuDevicePrimaryCtxRelease(int gpu) { return SUCCESS; }
int cuCtxGetCurrent(long *context) { return RETURN_VIA(context, current_gpu + 1); }
int cuCtxSetCurrent(long context) { return RETURN_VIA(&current_gpu, context - 1); }

int cuCtxGetDevice(int *gpu) {
  return IS_GPU(current_gpu) ? RETURN_VIA(gpu, current_gpu) : INVALID_CONTEXT;
}

static __thread int context_stack[MAX_CONTEXT_DEPTH], context_depth;

int cuCtxPushCurrent(long context) {
  if (context_depth == MAX_CONTEXT_DEPTH) return NOT_SUPPORTED;
  context_stack[context_depth++] = current_gpu;
  return cuCtxSetCurrent(context);
}

int cuCtxPopCurrent(long *context) {
  if (context) cuCtxGetCurrent(context);
  return RETURN_VIA(&current_gpu, context_depth ? context_stack[--context_depth] : NO_GPU);
}

int cuMemGetInfo(u64 *available, u64 *total) {
  *total = MEMORY_BYTES;
  return RETURN_VIA(available, MEMORY_BYTES - traffic.bytes_held);
}

// Modules. A module is an array of kernels, terminated by an entry with a null name.

int cuModuleLoadData(struct kernel **module, const void *image) {
  if (current_gpu == NO_GPU) return INVALID_CONTEXT;
  struct kernel *kernels = settings.load(image);
  if (!kernels) return INVALID_IMAGE;
  int count = 0;
  while (kernels[count].name) count++;
  *module = calloc(count + 1, sizeof *kernels);
  for (int index = 0; index < count; index++) {
    (*module)[index] = kernels[index];
    (*module)[index].gpu = current_gpu;
    (*module)[index].max_shared_bytes = MAX_SHARED_BYTES;
  }
  return SUCCESS;
}

int cuModuleUnload(struct kernel *module) { return SUCCESS; }

int cuModuleGetFunction(struct kernel **function, struct kernel *module, const char *name) {
  for (struct kernel *kernel = module; kernel->name; kernel++)
    if (!strcmp(kernel->name, name)) return RETURN_VIA(function, kernel);
  return NOT_FOUND;
}

int cuFuncSetAttribute(struct kernel *kernel, int attribute, int value) {
  if (attribute != 8) return NOT_SUPPORTED;  // only MAX_DYNAMIC_SHARED_SIZE_BYTES
  int n_bytes = value;
  for (int window = 0; window < kernel->n_windows; window++)
    n_bytes += kernel->window_bytes[window];
  return n_bytes > settings.shared_bytes ? INVALID_VALUE
                                         : RETURN_VIA(&kernel->max_shared_bytes, value);
}

// Launches

static int is_within_limits(const u32 sizes[3], u32 max_x, u32 max_y, u32 max_z) {
  return sizes[0] - 1 < max_x && sizes[1] - 1 < max_y && sizes[2] - 1 < max_z;
}

static u64 round_up(u64 value, u64 step) { return (value + step - 1) / step * step; }

static int validate_launch(const struct kernel *kernel, const u32 grid[3], const u32 block[3],
                           u64 shared) {
  u64 n_threads = (u64)block[0] * block[1] * block[2];
  if (current_gpu == NO_GPU) return INVALID_CONTEXT;
  if (kernel->gpu != current_gpu) return INVALID_HANDLE;
  if (!is_within_limits(grid, MAX_GRID_X, MAX_GRID_Y, MAX_GRID_Y)) return INVALID_VALUE;
  if (!is_within_limits(block, MAX_THREADS, MAX_THREADS, MAX_BLOCK_Z)) return INVALID_VALUE;
  if (n_threads > MAX_THREADS || shared > kernel->max_shared_bytes) return INVALID_VALUE;
  if (kernel->parameter_bytes > MAX_PARAMETER_BYTES) return INVALID_VALUE;
  u64 registers = round_up(n_threads, WARP_SIZE) * round_up(kernel->registers, 8);
  return registers > MAX_REGISTERS ? OUT_OF_RESOURCES : SUCCESS;
}

// Returns LAUNCH_FAILED if the checker reports a fault.
int cuLaunchKernel(const struct kernel *kernel, u32 grid_x, u32 grid_y, u32 grid_z, u32 block_x,
                   u32 block_y, u32 block_z, u32 shared, void *stream, void **parameters) {
  u32 grid[] = {grid_x, grid_y, grid_z}, block[] = {block_x, block_y, block_z};
  int status = validate_launch(kernel, grid, block, shared);
  if (status || (status = enqueue_on_stream(stream))) return status;
  pthread_mutex_lock(&device_lock);
  u64 earlier_faults = traffic.faults;
  traffic.launches++;
  execution.parameters = parameters;
  execution.shared_bytes = shared;
  begin_launch(kernel);
  run_grid(kernel, grid, block);
  status = traffic.faults == earlier_faults ? SUCCESS : LAUNCH_FAILED;
  pthread_mutex_unlock(&device_lock);
  return status;
}
