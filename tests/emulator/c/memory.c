// Device memory. Addresses are never reused, and a guard page follows each allocation.
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "emulator.h"

enum { PAGE = 4096, FILLED_BYTES = 1 << 24 };

char *device_memory;

// How many of each page's bytes are allocated, and to which GPU.
static struct page {
  u16 used, gpu;
} *pages;
static u64 next_offset = PAGE;

void *reserve_address_space(u64 size, int flags) {
  flags |= MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  void *start = mmap(0, size, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (start == MAP_FAILED) {
    perror("emulator: mmap");
    abort();
  }
  return start;
}

__attribute__((constructor)) static void reserve_memory(void) {
  device_memory = reserve_address_space(MEMORY_BYTES, 0);
  pages = reserve_address_space(MEMORY_BYTES / PAGE * sizeof *pages, 0);
}

int find_owning_gpu(const void *address) {
  u64 offset = (const char *)address - device_memory;
  if (offset >= MEMORY_BYTES || offset % PAGE >= pages[offset / PAGE].used) return NO_GPU;
  return pages[offset / PAGE].gpu;
}

void *allocate_memory(u64 size, int gpu) {
  if (size > MEMORY_BYTES - next_offset - 2 * PAGE) return 0;
  char *start = device_memory + next_offset;
  for (u64 offset = 0; offset < size; offset += PAGE, next_offset += PAGE)
    pages[next_offset / PAGE] = (struct page){size - offset < PAGE ? size - offset : PAGE, gpu};
  next_offset += PAGE;
  traffic.bytes_held += size;
  return memset(start, POISON_BYTE, size < FILLED_BYTES ? size : FILLED_BYTES);
}

void free_memory(void *address) {
  u64 size = 0;
  for (struct page *page = &pages[((char *)address - device_memory) / PAGE]; page->used; page++) {
    size += page->used;
    page->used = 0;
  }
  traffic.bytes_held -= size;
  madvise(address, size, MADV_DONTNEED);
}
