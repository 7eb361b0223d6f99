// Declarations shared by the translated kernels and the driver.
#pragma once

#define ALIASING __attribute__((may_alias))
typedef unsigned char u8;
typedef signed char s8;
typedef unsigned short ALIASING u16;
typedef short ALIASING s16;
typedef unsigned ALIASING u32;
typedef int ALIASING s32;
typedef unsigned long ALIASING u64;
typedef long ALIASING s64;
typedef unsigned __int128 u128;
typedef __int128 s128;
typedef _Float16 ALIASING f16;
typedef float ALIASING f32;
typedef double ALIASING f64;

enum { WARP_SIZE = 32, MAX_THREADS = 1024 };

// Each shared array has its own address window, so that an overrun cannot reach another array.
enum { WINDOW_BYTES = 1 << 18, MAX_WINDOWS = 64 };

// A kernel's cumulative operation counts; see state.py.
struct costs {
  u64 launches, warp_instructions, longest_thread, global_loads, global_atomics, shared_atomics;
};

struct kernel {
  const char *name;
  void (*run)(void);
  int checked;         // whether its memory accesses go through check_access
  int synchronizes;      // whether it has barriers or warp operations
  int parameter_bytes;
  int registers;
  int n_windows;
  const int *window_bytes;  // 0 for dynamic shared memory
  const char *image_start, *image_stop;  // of the library that holds its constants
  struct costs *costs;
  int gpu;  // the device that it was loaded on
  int max_shared_bytes;  // the limit on dynamic shared memory
};

// The state of the current launch and of its running thread.
struct execution_state {
  u32 tid[3], ntid[3], ctaid[3], nctaid[3], thread;
  u32 shared_bytes;  // the dynamic shared memory of the launch
  void **parameters;
  u64 shared;  // the address of the first window
  u64 instructions[MAX_THREADS];
  struct costs *costs;
};
extern struct execution_state execution;

enum access { READ, WRITE, ATOMIC };

void report_fault(const char *fault, int line, int other_line);
u64 check_access(u64 address, int size, enum access kind, int line);
void wait_at_barrier(int line);
const u64 *gather_warp_values(u32 mask, u64 value, int line);

#define IS_SHARED(address) ((u64)(address) - execution.shared < WINDOW_BYTES * MAX_WINDOWS)
#define LANE (execution.thread % WARP_SIZE)
