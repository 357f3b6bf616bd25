// A block makes a square tile of one product. Its threads form a square too, and each has EACH by EACH sums.
#define SIDE 16
#define EACH (TILE / SIDE)
// Two slabs this deep fit the shared memory of any device.
#define DEPTH (sizeof(T) > 8 ? 8 : 16)

// Reads the part of a matrix that lies within `across` by `deep`, with neighbouring threads on the shorter stride.
#define FILL(slab, start, across, across_stride, deep_stride)                                                \
  _Pragma("unroll 1") for (u32 cell = lane; cell < TILE * DEPTH; cell += THREADS) {                          \
    u32 i = across_stride == 1 ? cell % TILE : cell / DEPTH;                                                 \
    u32 j = across_stride == 1 ? cell / TILE : cell % DEPTH;                                                 \
    slab[j][i] = i < across && j < deep ? start[i * across_stride + (i64)(done + j) * deep_stride] : zero(); \
  }

KERNEL product(GLOBAL T *output, GLOBAL const T *a, View a_view, i64 a_row, i64 a_column, GLOBAL const T *b,
               View b_view, i64 b_row, i64 b_column, u64 m, u64 n, u64 k, RANGE) {
  // The extra column keeps threads that write down a column on different banks.
  SHARED T a_slab[DEPTH][TILE + 1], b_slab[DEPTH][TILE + 1];
  u64 tile = first / THREADS + BLOCK, down = (m + TILE - 1) / TILE, along = (n + TILE - 1) / TILE;
  u64 matrix = tile / along / down, top = tile / along % down * TILE, left = tile % along * TILE;
  u32 lane = LANE, y = lane / SIDE, x = lane % SIDE;
  u32 rows = m - top < TILE ? m - top : TILE, columns = n - left < TILE ? n - left : TILE;
  GLOBAL const T *a_start = a + offset(a_view, matrix) + (i64)top * a_row;
  GLOBAL const T *b_start = b + offset(b_view, matrix) + (i64)left * b_column;

  T sums[EACH * EACH];
#pragma unroll
  for (int cell = 0; cell < EACH * EACH; cell++) sums[cell] = zero();
  for (u64 done = 0; done < k; done += DEPTH) {
    u32 deep = k - done < DEPTH ? k - done : DEPTH;
    FILL(a_slab, a_start, rows, a_row, a_column)
    FILL(b_slab, b_start, columns, b_column, b_row)
    BARRIER;
    // With no row or column of its own, a thread only helps to fill the slabs.
    for (u32 j = y < rows && x < columns ? 0 : deep; j < deep; j++) {
#pragma unroll
      for (int cell = 0; cell < EACH * EACH; cell++) {
        sums[cell] = multiply_add(a_slab[j][y + cell / EACH * SIDE], b_slab[j][x + cell % EACH * SIDE], sums[cell]);
      }
    }
    BARRIER;
  }
#pragma unroll
  for (int cell = 0; cell < EACH * EACH; cell++) {
    u32 row = y + cell / EACH * SIDE, column = x + cell % EACH * SIDE;
    if (row < rows && column < columns) output[(matrix * m + top + row) * n + left + column] = sums[cell];
  }
}
