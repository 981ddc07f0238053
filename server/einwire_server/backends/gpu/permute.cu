// A copy that reorders axes, a square tile at a time. Going through shared memory lets adjacent
// threads both read and write adjacent elements. The source defines WORDS, Word and SIDE first.

struct alignas(WORDS * sizeof(Word)) Element { Word words[WORDS]; };
struct Axis { long long size, from, to; };
struct Group { long long first, end, length; };
// As permute.py lays it out: rows, columns and planes, each innermost axis first.
struct Shape { long long turns; Group groups[3]; Axis axes[32]; };

extern "C" __global__ void __launch_bounds__(256)
einwire_permute(const Element* __restrict__ source, Element* __restrict__ target, const Shape shape) {
  // The extra column keeps a column's elements in different banks.
  __shared__ Element tile[SIDE][SIDE + 1];
  // Offsets of the tile's rows, then its columns, then its plane.
  __shared__ long long from[2 * SIDE + 1], to[2 * SIDE + 1];

  const unsigned rows = shape.groups[0].length, columns = shape.groups[1].length;
  const unsigned across = (columns + SIDE - 1) / SIDE, down = (rows + SIDE - 1) / SIDE;
  const unsigned left = blockIdx.x % across * SIDE, top = blockIdx.x / across % down * SIDE;
  const unsigned thread = threadIdx.x;

  if (thread <= 2 * SIDE) {
    const unsigned group = thread / SIDE;
    unsigned place = group == 2 ? blockIdx.x / across / down : (group ? left : top) + thread % SIDE;
    long long there = 0, here = 0;
    for (int axis = shape.groups[group].first; axis < shape.groups[group].end; ++axis) {
      const unsigned size = shape.axes[axis].size, index = place % size;
      there += index * shape.axes[axis].from;
      here += index * shape.axes[axis].to;
      place /= size;
    }
    from[thread] = there;
    to[thread] = here;
  }
  __syncthreads();

  const unsigned fast = thread % SIDE;
#pragma unroll
  for (unsigned turn = 0; turn < SIDE; turn += 256 / SIDE) {
    const unsigned slow = turn + thread / SIDE;
    const unsigned row = shape.turns ? fast : slow, column = shape.turns ? slow : fast;
    if (top + row < rows && left + column < columns)
      tile[row][column] = source[from[2 * SIDE] + from[row] + from[SIDE + column]];
  }
  __syncthreads();

#pragma unroll
  for (unsigned turn = 0; turn < SIDE; turn += 256 / SIDE) {
    const unsigned row = turn + thread / SIDE;
    if (top + row < rows && left + fast < columns)
      target[to[2 * SIDE] + to[row] + to[SIDE + fast]] = tile[row][fast];
  }
}
