// Sums, maxima and minima over any axes. A block joins its threads' values in a tree. Where several
// blocks share a result, each leaves a part of it for a second pass. The source defines In, Part,
// Out, TERM, START and JOIN first.

struct Axis { long long size, first, second, target; };
// As reduce.py lays it out: the kept axes and then the summed ones, each densest first.
struct Shape { long long depth, is_along_sum, parts, results, terms, kept_rank, rank; Axis axes[64]; };
struct Offsets { long long first, second, target; };

__device__ Offsets locate(const Shape& shape, int axis, int end, unsigned long long place, Offsets at) {
  for (; axis < end; ++axis) {
    const Axis& along = shape.axes[axis];
    const unsigned long long rest = axis + 1 < end ? place / along.size : 0;
    const long long index = place - rest * along.size;
    at = {at.first + index * along.first, at.second + index * along.second, at.target + index * along.target};
    place = rest;
  }
  return at;
}

__device__ Part join(Part a, Part b) { return JOIN; }

template <class Read> __device__ void reduce(Read read, Out* target, Part* parts, const Shape& shape) {
  __shared__ __align__(16) char memory[256 * sizeof(Part)];
  Part* const values = reinterpret_cast<Part*>(memory) + threadIdx.x;
  const unsigned depth = shape.depth, width = 256 / depth;
  const unsigned lane = shape.is_along_sum ? threadIdx.x % depth : threadIdx.x / width;
  const long long result = 1LL * blockIdx.x * width + (shape.is_along_sum ? threadIdx.x / depth : threadIdx.x % width);
  const bool is_needed = result < shape.results;
  const Offsets origin = locate(shape, 0, shape.kept_rank, is_needed ? result : 0, {0, 0, 0});

  const Part start = START;
  Part value = start;
  const long long stride = shape.parts * depth, end = is_needed ? shape.terms : 0;
  for (long long term = 1LL * blockIdx.y * depth + lane; term < end;) {
    // Short runs keep the rounding errors of a long chain small.
    Part run = start;
    for (int i = 0; i < 64 && term < end; ++i, term += stride)
      run = join(run, read(locate(shape, shape.kept_rank, shape.rank, term, origin)));
    value = join(value, run);
  }

  for (unsigned half = depth / 2; half; half /= 2) {
    if (lane >= half && lane < 2 * half) *values = value;
    __syncthreads();
    if (lane < half) value = join(value, values[shape.is_along_sum ? half : half * width]);
  }
  if (lane || !is_needed) return;
  if (shape.parts > 1) parts[result * shape.parts + blockIdx.y] = value;
  else target[origin.target] = Out(value);
}

extern "C" __global__ void __launch_bounds__(256)
einwire_reduce(const In* x, const In* y, Out* target, Part* parts, const Shape shape) {
  reduce([=](Offsets at) { return Part(TERM); }, target, parts, shape);
}

extern "C" __global__ void __launch_bounds__(256)
einwire_join_parts(Out* target, const Part* parts, const Shape shape) {
  reduce([=](Offsets at) { return parts[at.first]; }, target, nullptr, shape);
}
