// The pack kernels that an application would write for itself. Shape is that of datatypes.c.
struct Shape {
    unsigned count, run, step, stride, start;
    const int *index;
};

__device__ static unsigned element() { return blockIdx.x * blockDim.x + threadIdx.x; }

__device__ static size_t strided(const Shape &shape, unsigned i) {
    return shape.start + size_t(i / shape.run) * shape.stride + size_t(i % shape.run) * shape.step;
}

extern "C" __global__ void pack_strided(double *packed, const double *spread, Shape shape) {
    if (unsigned i = element(); i < shape.count) packed[i] = spread[strided(shape, i)];
}

extern "C" __global__ void unpack_strided(const double *packed, double *spread, Shape shape) {
    if (unsigned i = element(); i < shape.count) spread[strided(shape, i)] = packed[i];
}

extern "C" __global__ void pack_indexed(double *packed, const double *spread, Shape shape) {
    if (unsigned i = element(); i < shape.count) packed[i] = spread[shape.index[i]];
}

extern "C" __global__ void unpack_indexed(const double *packed, double *spread, Shape shape) {
    if (unsigned i = element(); i < shape.count) spread[shape.index[i]] = packed[i];
}
