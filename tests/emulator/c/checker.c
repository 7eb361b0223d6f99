// Detects out-of-bounds accesses, misaligned accesses and data races.
//
// Time is counted in phases: a new one starts with each block, and after each barrier. Two accesses
// to a byte are unordered if they come from different blocks of a launch, or from different threads
// in one phase. They race unless both read, or both are atomic.
#define _GNU_SOURCE
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "emulator.h"

enum { MAX_REPORTS = 8, SHARED_BYTES = WINDOW_BYTES * MAX_WINDOWS };

struct access_record {
  u32 phase;
  u16 thread, line;
};
typedef struct access_record access_history[3];  // of one byte, indexed by `enum access`

extern char *device_memory;
static access_history *global_histories, *shared_histories;
static u32 phase, launch_phase, block_phase;

static const struct kernel *kernel;

static struct fault {
  const char *fault;
  int line;
} reported[MAX_REPORTS];
static int n_reported;

__attribute__((constructor)) static void reserve_histories(void) {
  // PTX stores shared-memory addresses in 32 bits.
  execution.shared = (u64)reserve_address_space(SHARED_BYTES, MAP_32BIT);
  global_histories = reserve_address_space(MEMORY_BYTES * sizeof(access_history), 0);
  shared_histories = reserve_address_space(SHARED_BYTES * sizeof(access_history), 0);
}

static int get_window_size(int window) {
  if (window >= kernel->n_windows) return 0;
  return kernel->window_bytes[window] ? kernel->window_bytes[window] : execution.shared_bytes;
}

void begin_launch(const struct kernel *launched) {
  kernel = launched;
  launch_phase = phase + 1;
  n_reported = 0;
}

void begin_block(void) {
  block_phase = ++phase;
  for (int window = 0; window < kernel->n_windows; window++)
    memset((char *)execution.shared + window * WINDOW_BYTES, POISON_BYTE, get_window_size(window));
}

void advance_phase(void) { phase++; }

void report_fault(const char *fault, int line, int other_line) {
  for (int index = 0; index < n_reported; index++)
    if (reported[index].fault == fault && reported[index].line == line) return;
  if (n_reported == MAX_REPORTS) return;
  reported[n_reported++] = (struct fault){fault, line};
  traffic.faults++;
  fprintf(stderr, "emulator: %s in %s, block %u, thread %u, at line %d of its PTX", fault,
          kernel->name, execution.ctaid[0], execution.thread, line);
  fprintf(stderr, other_line ? ", with line %d\n" : "\n", other_line);
}

static inline int is_unordered(struct access_record earlier, int shared) {
  if (earlier.phase == phase) return earlier.thread != execution.thread;
  return !shared && earlier.phase >= launch_phase && earlier.phase < block_phase;
}

static inline void record_access(struct access_record *history, enum access access_type, int shared,
                                 int line) {
  for (enum access other_type = READ; other_type <= ATOMIC; other_type++)
    if ((other_type != access_type || access_type == WRITE) &&
        is_unordered(history[other_type], shared))
      report_fault(shared ? "race in shared memory" : "race in global memory", line,
                   history[other_type].line);
  // Keep an unordered access by another thread: it may still race with this thread's next access.
  if (!is_unordered(history[access_type], shared))
    history[access_type] = (struct access_record){phase, execution.thread, line};
}

static int is_private(u64 address) {
  const char *byte = (const char *)address;
  return is_stack_address(address) || (kernel->image_start <= byte && byte < kernel->image_stop);
}

// Returns the access histories of `size` bytes at `address`, or null if they are out of bounds.
static access_history *find_histories(u64 address, int size) {
  if (IS_SHARED(address)) {
    u64 offset = address - execution.shared;
    int in_bounds = (int)(offset % WINDOW_BYTES) + size <= get_window_size(offset / WINDOW_BYTES);
    return in_bounds ? shared_histories + offset : 0;
  }
  int in_bounds = find_owning_gpu((char *)address + size - 1) == kernel->gpu;
  return in_bounds ? global_histories + ((char *)address - device_memory) : 0;
}

// Returns the address to use, which is a scratch buffer if the access is invalid.
u64 check_access(u64 address, int size, enum access access_type, int line) {
  static u128 scratch[2];
  if (!settings.check) return address;
  if (address & (size - 1)) {
    report_fault("misaligned access", line, 0);
    return (u64)scratch;
  }
  access_history *histories = find_histories(address, size);
  if (!histories) {
    if (is_private(address)) return address;
    report_fault(access_type == READ ? "read out of bounds" : "write out of bounds", line, 0);
    return (u64)scratch;
  }
  int shared = IS_SHARED(address);
  for (int byte = 0; byte < size; byte++) record_access(histories[byte], access_type, shared, line);
  return address;
}
