// Helpers for PTX instructions that need more than one C expression. Every register is a u64.
#include "device.h"

#define HELPER static __attribute__((unused))
#define AS_FLOAT(type, bits) ((union { u64 raw; type typed; }){.raw = (bits)}.typed)
#define AS_BITS(type, unsigned_type, value) \
  ((union { unsigned_type raw; type typed; }){.typed = (value)}.raw)

extern const char __ehdr_start[] __attribute__((visibility("hidden")));
extern const char _end[] __attribute__((visibility("hidden")));

enum rounding { ROUND_rm = 0x2000, ROUND_rp = 0x4000, ROUND_rz = 0x6000 };  // bits of MXCSR

#define ROUNDED(type, rounding, expression)      \
  ({                                             \
    u32 control = __builtin_ia32_stmxcsr();      \
    __builtin_ia32_ldmxcsr(control | rounding);  \
    volatile type rounded = expression;          \
    __builtin_ia32_ldmxcsr(control);             \
    rounded;                                     \
  })

HELPER u64 extract_bits(u64 value, int first, int count, int width, int is_signed) {
  if (!count) return 0;
  if (first >= width) return is_signed ? -(value >> (width - 1) & 1) : 0;
  if (first + count > width) count = width - first;
  u64 left_aligned = value << (64 - first - count);
  return is_signed ? (u64)((s64)left_aligned >> (64 - count)) : left_aligned >> (64 - count);
}

HELPER u64 insert_bits(u64 field, u64 base, int first, int count) {
  if (first > 63) return base;
  u64 mask = (count >= 64 ? ~0ul : (1ul << count) - 1) << first;
  return (base & ~mask) | (field << first & mask);
}

HELPER u32 permute_bytes(u32 low, u32 high, u32 selectors) {
  u64 bytes = (u64)high << 32 | low;
  u32 result = 0;
  for (int index = 0; index < 4; index++) {
    int selector = selectors >> 4 * index & 15;
    s8 byte = bytes >> 8 * (selector & 7);
    result |= (u32)(u8)(selector & 8 ? byte >> 7 : byte) << 8 * index;
  }
  return result;
}

HELPER u64 reverse_bits(u64 value) {
  u64 result = 0;
  for (int bit = 0; bit < 64; bit++) result |= (value >> bit & 1) << (63 - bit);
  return result;
}

HELPER u32 apply_truth_table(u32 a, u32 b, u32 c, u32 table) {
  u32 result = 0;
  for (int entry = 0; entry < 8; entry++)
    if (table >> entry & 1)
      result |= (entry & 4 ? a : ~a) & (entry & 2 ? b : ~b) & (entry & 1 ? c : ~c);
  return result;
}

enum shuffle { SHUFFLE_up, SHUFFLE_down, SHUFFLE_bfly, SHUFFLE_idx };

// Bit 32 of the result says whether the source lane was in range.
HELPER u64 shuffle_warp(enum shuffle mode, u32 value, u32 lane_operand, u32 bounds, u32 mask,
                        int line) {
  int lane = LANE, step = lane_operand & 31, segment = bounds >> 8 & 31;
  int limit = (lane & segment) | (bounds & 31 & ~segment);
  int sources[] = {lane - step, lane + step, lane ^ step, (lane & segment) | (step & ~segment)};
  int source = sources[mode], in_range = mode == SHUFFLE_up ? source >= limit : source <= limit;
  const u64 *values = gather_warp_values(mask, value, line);
  return in_range ? 1ul << 32 | values[source] : value;
}

HELPER u32 ballot_warp(int vote, u32 mask, int line) {
  const u64 *votes = gather_warp_values(mask, vote, line);
  u32 result = 0;
  for (int lane = 0; lane < WARP_SIZE; lane++) result |= (u32)(votes[lane] & 1) << lane;
  return result & mask;
}
