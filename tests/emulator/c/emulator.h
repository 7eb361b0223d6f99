// Declarations shared by the driver's source files.
#pragma once
#include <pthread.h>

#include "device.h"

// These codes are the same in the driver API and the runtime API.
enum status {
  SUCCESS = 0,
  INVALID_VALUE = 1,
  OUT_OF_MEMORY = 2,
  INVALID_DEVICE = 101,
  INVALID_IMAGE = 200,
  INVALID_CONTEXT = 201,
  INVALID_HANDLE = 400,
  NOT_FOUND = 500,
  OUT_OF_RESOURCES = 701,
  LAUNCH_FAILED = 719,
  NOT_SUPPORTED = 801,
};

enum { N_GPUS = 2, NO_GPU = -1, CUDA_VERSION = 13000, POISON_BYTE = 0x5B };
#define MEMORY_BYTES (1ul << 36)

// Python reads and writes these two structs; see state.py.
extern struct settings {
  int processors, shared_bytes, reverse, check;
  struct kernel *(*load)(const void *image);
} settings;

extern struct traffic {
  u64 launches, read_backs, bytes_read, bytes_sent, on_default_stream, bytes_held, faults;
} traffic;

extern pthread_mutex_t device_lock;  // serializes launches and allocations

// driver.c
extern __thread int current_gpu;  // whose context is current on this host thread, or NO_GPU
int cuDeviceGetAttribute(int *value, int attribute, int gpu);
int cuDeviceGetName(char *name, int length, int gpu);
int cuMemGetInfo(u64 *available, u64 *total);

// streams.c
int enqueue_on_stream(void *stream);

// memory.c
void *reserve_address_space(u64 size, int flags);
int find_owning_gpu(const void *address);
void *allocate_memory(u64 size, int gpu);
void free_memory(void *address);

// checker.c
void begin_launch(const struct kernel *kernel);
void begin_block(void);
void advance_phase(void);

// threads.c
void run_grid(const struct kernel *kernel, const u32 grid[3], const u32 block[3]);
int is_stack_address(u64 address);
