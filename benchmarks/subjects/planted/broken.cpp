// A copy loop with the faults that only native code can have.
#include <cstdint>

extern "C" {

void copy(const float* source, float* target, int64_t count) {
  for (int64_t i = 0; i < count; ++i) target[i] = source[i];
}

void write_past_the_end(const float* source, float* target, int64_t count) {
  copy(source, target, count);
  // Within the allocator's own padding, where nothing but a guard band notices.
  if (count % 4) target[count] = 0;
}

void read_before_the_start(const float* source, float* target, int64_t count) {
  for (int64_t i = 0; i < count; ++i) target[i] = source[i] + 0 * source[i - 1];
}

void unwritten_tail(const float* source, float* target, int64_t count) {
  copy(source, target, count > 64 ? count / 8 * 8 : count);
}

void unwritten_zeros(const float* source, float* target, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    if (source[i] != 0) target[i] = source[i];
  }
}

void segfault(const float* source, float* target, int64_t count) {
  copy(source, count > 32 ? nullptr : target, count);
}

void endless_loop(const float* source, float* target, int64_t count) {
  for (volatile uint8_t i = 0; i < count; i = i + 1) target[i] = source[i];
}
}
