// The CUDA runtime functions that CuPy calls. boot.py replaces each `x` with `runtime_x`.
#include <stdlib.h>
#include <string.h>

#include "emulator.h"

enum { DEVICE_MEMORY = 2 };

// As the real runtime does, any call that needs a context makes one current.
static int ensure_context(void) { return current_gpu = current_gpu == NO_GPU ? 0 : current_gpu; }

int runtime_cudaGetDevice(int *gpu) {
  *gpu = current_gpu == NO_GPU ? 0 : current_gpu;
  return SUCCESS;
}

int runtime_cudaSetDevice(int gpu) {
  if (gpu < 0 || gpu >= N_GPUS) return INVALID_DEVICE;
  current_gpu = gpu;
  return SUCCESS;
}

int runtime_cudaGetDeviceCount(int *count) {
  *count = N_GPUS;
  return SUCCESS;
}

int runtime_cudaDriverGetVersion(int *version) {
  *version = CUDA_VERSION;
  return SUCCESS;
}

int runtime_cudaRuntimeGetVersion(int *version) { return runtime_cudaDriverGetVersion(version); }

int runtime_cudaDeviceGetAttribute(int *value, int attribute, int gpu) {
  return cuDeviceGetAttribute(value, attribute, gpu);
}

// The prefix of cudaDeviceProp that CuPy reads.
struct properties {
  char name[256], identifiers[28];
  u64 global_bytes, shared_bytes;
  int registers, warp_size;
  u64 pitch;
  int max_threads;
  char padding[376];
};

int runtime_cudaGetDeviceProperties(struct properties *result, int gpu) {
  *result = (struct properties){.warp_size = WARP_SIZE, .max_threads = MAX_THREADS};
  return cuDeviceGetName(result->name, sizeof result->name, gpu);
}

int runtime_cudaDeviceCanAccessPeer(int *can_access, int gpu, int peer) {
  *can_access = 0;
  return SUCCESS;
}

int runtime_cudaMemGetInfo(u64 *available, u64 *total) {
  ensure_context();
  return cuMemGetInfo(available, total);
}

int runtime_cudaMalloc(void **address, u64 size) {
  pthread_mutex_lock(&device_lock);
  *address = allocate_memory(size, ensure_context());
  pthread_mutex_unlock(&device_lock);
  return *address ? SUCCESS : OUT_OF_MEMORY;
}

int runtime_cudaFree(void *address) {
  ensure_context();
  pthread_mutex_lock(&device_lock);
  if (address) free_memory(address);
  pthread_mutex_unlock(&device_lock);
  return SUCCESS;
}

int runtime_cudaHostAlloc(void **address, u64 size) {
  *address = malloc(size);
  return *address ? SUCCESS : OUT_OF_MEMORY;
}

int runtime_cudaFreeHost(void *address) {
  free(address);
  return SUCCESS;
}

struct pointer_attributes {
  int memory_type, gpu;
  void *device_pointer, *host_pointer;
};

int runtime_cudaPointerGetAttributes(struct pointer_attributes *result, void *address) {
  int gpu = find_owning_gpu(address);
  *result = gpu == NO_GPU ? (struct pointer_attributes){.host_pointer = address}
                          : (struct pointer_attributes){DEVICE_MEMORY, gpu, address};
  return SUCCESS;
}

int runtime_cudaMemcpyAsync(void *destination, const void *source, u64 size, int direction,
                            void *stream) {
  int to_host = find_owning_gpu(destination) == NO_GPU;
  int from_host = find_owning_gpu(source) == NO_GPU;
  ensure_context();
  traffic.read_backs += to_host && !from_host;
  traffic.bytes_read += to_host && !from_host ? size : 0;
  traffic.bytes_sent += from_host && !to_host ? size : 0;
  memmove(destination, source, size);
  return enqueue_on_stream(stream);
}

int runtime_cudaMemcpy(void *destination, const void *source, u64 size, int direction) {
  return runtime_cudaMemcpyAsync(destination, source, size, direction, 0);
}

int runtime_cudaMemcpyPeerAsync(void *destination, int peer_gpu, void *source, int gpu, u64 size,
                                void *stream) {
  return runtime_cudaMemcpyAsync(destination, source, size, 0, stream);
}

int runtime_cudaMemcpyPeer(void *destination, int peer_gpu, void *source, int gpu, u64 size) {
  return runtime_cudaMemcpyAsync(destination, source, size, 0, 0);
}

int runtime_cudaMemsetAsync(void *address, int value, u64 size, void *stream) {
  ensure_context();
  traffic.launches++;  // a memset is a kernel launch on a GPU
  memset(address, value, size);
  return enqueue_on_stream(stream);
}

int runtime_cudaMemset(void *address, int value, u64 size) {
  return runtime_cudaMemsetAsync(address, value, size, 0);
}

// Driver API functions that numba-cuda calls when Dask deserializes a device array.
int cuMemAlloc(void **address, u64 size) { return runtime_cudaMalloc(address, size); }
int cuMemFree(void *address) { return runtime_cudaFree(address); }
int cuMemcpyHtoD(void *destination, void *source, u64 size) {
  return runtime_cudaMemcpy(destination, source, size, 0);
}
