// Runs a grid one block at a time. Each thread is a coroutine that yields when it synchronizes.
#include <string.h>

#include "emulator.h"

enum { STACK_BYTES = 1 << 18, SAVED_REGISTERS = 6 };
enum state { READY, AT_BARRIER, AT_WARP, DONE };

struct execution_state execution;

static struct thread {
  void *stack;
  enum state state;
  int line;        // the PTX line at which it is suspended
  u32 mask;        // the lanes that take part in its warp operation
  u64 warp_value;  // its input to that operation
} threads[MAX_THREADS];
static u64 gathered[MAX_THREADS];
static int n_threads;

static const struct kernel *kernel;
static char *stacks;
static void *scheduler;

// The C library's swapcontext would make a system call each time.
void switch_stacks(void **from, void *to);
asm(".text\n"
    "switch_stacks:\n"
    "  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
    "  mov %rsp, (%rdi)\n"
    "  mov %rsi, %rsp\n"
    "  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
    "  pop %rax\n"
    "  jmp *%rax\n");

__attribute__((constructor)) static void reserve_stacks(void) {
  stacks = reserve_address_space((u64)MAX_THREADS * STACK_BYTES, 0);
}

int is_stack_address(u64 address) { return address - (u64)stacks < (u64)MAX_THREADS * STACK_BYTES; }

static void suspend_thread(enum state state, int line) {
  struct thread *thread = &threads[execution.thread];
  thread->state = state;
  thread->line = line;
  switch_stacks(&thread->stack, scheduler);
}

void wait_at_barrier(int line) { suspend_thread(AT_BARRIER, line); }

// Waits for the lanes in `mask`, and returns each lane's `value`.
const u64 *gather_warp_values(u32 mask, u64 value, int line) {
  threads[execution.thread].mask = mask;
  threads[execution.thread].warp_value = value;
  suspend_thread(AT_WARP, line);
  return gathered + execution.thread - LANE;
}

static void run_thread(void) {
  kernel->run();
  suspend_thread(DONE, 0);
}

static void start_thread(int index) {
  // Threads that never wait can share a stack. Others are staggered across the cache's sets.
  int stack_index = kernel->synchronizes ? index : 0;
  void **top = (void **)(stacks + (stack_index + 1ul) * STACK_BYTES - stack_index % 64 * 320);
  top[-2] = run_thread;
  threads[index] = (struct thread){.stack = top - 2 - SAVED_REGISTERS, .state = READY};
}

static void unravel_index(u32 index, const u32 sizes[3], u32 coordinates[3]) {
  coordinates[0] = index % sizes[0];
  coordinates[1] = index / sizes[0] % sizes[1];
  coordinates[2] = index / sizes[0] / sizes[1];
}

static u32 get_scheduled_index(u32 step, u32 count) {
  return settings.reverse ? count - 1 - step : step;
}

static void run_ready_threads(int starting) {
  for (int step = 0; step < n_threads; step++) {
    int index = get_scheduled_index(step, n_threads);
    if (starting) start_thread(index);
    if (threads[index].state != READY) continue;
    execution.thread = index;
    unravel_index(index, execution.ntid, execution.tid);
    switch_stacks(&scheduler, threads[index].stack);
  }
}

// Returns whether any thread was waiting for its warp.
static int release_warp(int first) {
  int stop = first + WARP_SIZE < n_threads ? first + WARP_SIZE : n_threads;
  u32 waiting = 0;
  for (int index = first; index < stop; index++)
    waiting |= (u32)(threads[index].state == AT_WARP) << (index - first);
  for (int index = first; index < stop; index++) {
    struct thread *thread = &threads[index];
    if (thread->state != AT_WARP) continue;
    if (kernel->checked && thread->mask & ~waiting)
      report_fault("warp operation without all its lanes", thread->line, 0);
    gathered[index] = thread->warp_value;
    thread->state = READY;
  }
  return waiting != 0;
}

static int release_warps(void) {
  int released = 0;
  for (int first = 0; first < n_threads; first += WARP_SIZE) released |= release_warp(first);
  return released;
}

// Returns whether any thread was waiting at a barrier.
static int release_block(void) {
  int line = 0, n_waiting = 0;
  for (struct thread *thread = threads; thread < threads + n_threads; thread++) {
    if (thread->state != AT_BARRIER) continue;
    if (line && thread->line != line)
      report_fault("threads at different barriers", line, thread->line);
    line = thread->line;
    thread->state = READY;
    n_waiting++;
  }
  if (n_waiting && n_waiting < n_threads) report_fault("barrier without all its threads", line, 0);
  advance_phase();
  return n_waiting;
}

// Adds each warp's maximum instruction count to the costs, and returns the block's maximum.
static u64 count_instructions(void) {
  u64 longest = 0;
  for (int first = 0; first < n_threads; first += WARP_SIZE) {
    u64 warp_max = 0;
    for (int index = first; index < first + WARP_SIZE; index++)
      if (execution.instructions[index] > warp_max) warp_max = execution.instructions[index];
    execution.costs->warp_instructions += warp_max;
    if (warp_max > longest) longest = warp_max;
  }
  memset(execution.instructions, 0, n_threads * sizeof *execution.instructions);
  return longest;
}

void run_grid(const struct kernel *launched, const u32 grid[3], const u32 block[3]) {
  kernel = launched;
  execution.costs = kernel->costs;
  memcpy(execution.nctaid, grid, sizeof execution.nctaid);
  memcpy(execution.ntid, block, sizeof execution.ntid);
  n_threads = block[0] * block[1] * block[2];
  u64 n_blocks = grid[0] * grid[1] * grid[2], longest = 0;
  for (u32 step = 0; step < n_blocks; step++) {
    unravel_index(get_scheduled_index(step, n_blocks), grid, execution.ctaid);
    begin_block();
    run_ready_threads(1);
    while (kernel->synchronizes && (release_warps() || release_block())) run_ready_threads(0);
    u64 block_max = count_instructions();
    if (block_max > longest) longest = block_max;
  }
  execution.costs->launches++;
  execution.costs->longest_thread += longest;
}
