// Streams and events. Operations execute when they are enqueued, so synchronization is a no-op.
#include "emulator.h"

enum { N_DEFAULT_STREAMS = 3, MAX_STREAMS = 1 << 16 };  // null, legacy and per-thread

static struct stream {
  int open, gpu;
} streams[MAX_STREAMS];  // a handle is an index
static u64 n_streams = N_DEFAULT_STREAMS;

int enqueue_on_stream(void *stream) {
  u64 index = (u64)stream;
  if (index < N_DEFAULT_STREAMS) {
    traffic.on_default_stream++;
    return SUCCESS;
  }
  int is_valid = index < n_streams && streams[index].open && streams[index].gpu == current_gpu;
  return is_valid ? SUCCESS : INVALID_HANDLE;
}

int runtime_cudaStreamCreate(u64 *stream) {
  *stream = __atomic_fetch_add(&n_streams, 1, __ATOMIC_RELAXED);
  if (*stream >= MAX_STREAMS) return OUT_OF_MEMORY;
  streams[*stream] = (struct stream){1, current_gpu == NO_GPU ? 0 : current_gpu};
  return SUCCESS;
}

int runtime_cudaStreamDestroy(u64 stream) {
  streams[stream].open = 0;
  return SUCCESS;
}

int runtime_cudaStreamIsCapturing(void *stream, int *status) {
  *status = 0;
  return SUCCESS;
}

int runtime_cudaEventCreate(u64 *event) {
  *event = 1;
  return SUCCESS;
}

static int do_nothing(void) { return SUCCESS; }

#define DEFINE_ALIAS(function, name) int runtime_##name() __attribute__((alias(#function)))
DEFINE_ALIAS(runtime_cudaStreamCreate, cudaStreamCreateWithFlags);
DEFINE_ALIAS(runtime_cudaStreamCreate, cudaStreamCreateWithPriority);
DEFINE_ALIAS(runtime_cudaEventCreate, cudaEventCreateWithFlags);
DEFINE_ALIAS(do_nothing, cudaDeviceSynchronize);
DEFINE_ALIAS(do_nothing, cudaEventDestroy);
DEFINE_ALIAS(do_nothing, cudaEventQuery);
DEFINE_ALIAS(do_nothing, cudaEventRecord);
DEFINE_ALIAS(do_nothing, cudaEventSynchronize);
DEFINE_ALIAS(do_nothing, cudaGetLastError);
DEFINE_ALIAS(do_nothing, cudaStreamQuery);
DEFINE_ALIAS(do_nothing, cudaStreamSynchronize);
DEFINE_ALIAS(do_nothing, cudaStreamWaitEvent);
