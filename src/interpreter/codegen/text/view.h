// From a thread to its position, and from a position to its element.

// Every kernel ends with these: a launch runs the threads from `first` on, of which those below `count` have work.
#define RANGE u64 first, u64 count
#define THREAD (first + (u64)BLOCK * THREADS + LANE)

// The inner axes run from the innermost, and those that a view lacks have extent 0.
typedef struct {
  i64 outermost_stride;
  struct {
    u64 extent;
    i64 stride;
  } inner[AXES - 1];
} View;

FUNCTION i64 offset(View view, u64 position) {
  i64 sum = 0;
#pragma unroll
  for (int axis = 0; axis < AXES - 1; axis++) {
    if (view.inner[axis].extent) {
      u64 outer = position / view.inner[axis].extent;
      sum += (i64)(position - outer * view.inner[axis].extent) * view.inner[axis].stride;
      position = outer;
    }
  }
  return sum + (i64)position * view.outermost_stride;
}
