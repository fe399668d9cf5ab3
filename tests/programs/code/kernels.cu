// Kernels whose use of their pointers is known. The comment above each has a letter for every 8 bytes of parameters:
// r read, w written, u both, - never loaded, n loaded but only as a number, t a table of pointers, k stored in memory,
// and s or a digit for a number. With a `?` before the letters the kernel may be left unresolved, and with an x it must.
#include <assert.h>
#include <stdio.h>

#define KERNEL extern "C" __global__ void
#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)

struct Padded { float *in, *stale, *out; long count; };
struct Many { float *arrays[10]; };
struct Counted { float *arrays[9]; long count; };
struct Chosen { float *arrays[9]; unsigned char of_block[8]; };

// rrw-s
KERNEL add(float *a, float *b, float *out, float *unused, long n) { if (THREAD < n) out[THREAD] = a[THREAD] + b[THREAD]; }
// r-ws
KERNEL padded(Padded p) { for (long i = THREAD; i < p.count; i += 4096) p.out[i] = p.in[i]; }
// urr
KERNEL scatter(float *out, long *index, float *in) { atomicAdd(out + index[THREAD], in[THREAD]); }
// rrwss
KERNEL bytes(char *in, long *index, char *out, long offset, long stride) { out[THREAD * stride + offset] = in[index[THREAD] + offset]; }
// tw
KERNEL table(float **rows, float *out) { out[THREAD] = rows[blockIdx.y][THREAD]; }
// wk
KERNEL make_table(float **rows, float *data) { rows[THREAD] = data + 64 * THREAD; }
// rrws
KERNEL choose(float *a, float *b, float *out, long n) { out[THREAD] = (THREAD < n ? a : b)[THREAD]; }
// rw0
KERNEL overwrite(float *in, float *out, long accumulates) { out[THREAD] = in[THREAD] + (accumulates ? out[THREAD] : 0); }
// ru1
KERNEL accumulate(float *in, float *out, long accumulates) { out[THREAD] = in[THREAD] + (accumulates ? out[THREAD] : 0); }
// r0w
KERNEL optional(float *in, float *bias, float *out) { out[THREAD] = in[THREAD] + (bias ? bias[THREAD] : 0); }

__device__ __noinline__ void twice(float *to, const float *from) { to[THREAD] = from[THREAD] * 2; }
// rwrw
KERNEL calls(float *a, float *b, float *c, float *d) { twice(b, a), twice(d, c); }
// rw
KERNEL in_shared(float *in, float *out) {
  __shared__ float *row;
  if (threadIdx.x == 0) row = in + blockIdx.x;
  __syncthreads();
  out[THREAD] = row[threadIdx.x];
}
// rw
KERNEL shuffled(float *in, float *out) { out[THREAD] = *(float *)__shfl_xor_sync(~0u, (unsigned long long)(in + THREAD * THREAD), 1); }
// rnw
KERNEL range(float *begin, float *end, float *out) { float sum = 0; for (float *at = begin + THREAD; at < end; at += 77) sum += *at; out[THREAD] = sum; }
// rw
KERNEL aligned(char *in, int4 *out) { out[THREAD] = *(int4 *)((unsigned long long)(in + THREAD * 7) & ~15ull); }
// rr--------w
KERNEL by_block(const __grid_constant__ Many many, float *out) { out[THREAD] = many.arrays[blockIdx.x][THREAD]; }
// r----r---5w
KERNEL by_flag(const __grid_constant__ Chosen chosen, float *out) { out[THREAD] = chosen.arrays[chosen.of_block[blockIdx.x]][THREAD]; }
// rrr------3w
KERNEL counted(const __grid_constant__ Counted counted, float *out) {
  float sum = 0;
#pragma unroll 1
  for (int i = 0; i < counted.count; i++) sum += counted.arrays[i][THREAD];
  out[THREAD] = sum;
}
// rwss
KERNEL divide(double *in, double *out, long d, long e) { out[THREAD / d] = in[THREAD % e] / in[THREAD + 1]; }
// us
KERNEL lock(int *locks, long n) { while (atomicCAS(locks + THREAD, 0, n)); }
// rw
KERNEL staged(int4 *in, int4 *out) {
  __shared__ int4 tile[256];
#if __CUDA_ARCH__ >= 800
  unsigned place = __cvta_generic_to_shared(tile + threadIdx.x);
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16; cp.async.wait_all;" ::"r"(place), "l"(in + THREAD) : "memory");
#else
  tile[threadIdx.x] = in[THREAD];
#endif
  __syncthreads();
  out[THREAD] = tile[threadIdx.x ^ 1];
}
// rrwws
KERNEL switched(float *a, float *b, float *c, float *d, long k) {
  switch ((THREAD + k) & 7) {
    case 0: c[THREAD] = a[THREAD]; break;
    case 1: d[THREAD] = sinf(b[THREAD]); break;
    case 2: c[2 * THREAD] = 1; break;
    case 3: d[3 * THREAD] = a[THREAD] * b[THREAD]; break;
    case 4: c[5 * THREAD] = expf(a[7]); break;
    case 5: d[THREAD] = 0; break;
    case 6: c[THREAD] = b[1] / b[THREAD];
  }
}
// rw
KERNEL checked(float *in, float *out) {
  assert(in[THREAD] > 0);
  if (in[0] == 3) printf("%f\n", in[1]);
  out[THREAD] = 1;
}
// ss
KERNEL no_pointers(long a, long b) { if (a > b) __trap(); }
// w
KERNEL by_grid(float *out) { if (gridDim.x == 2 && gridDim.y == 2 && gridDim.z == 1 && blockDim.x == 256) out[THREAD] = 1; }
struct __align__(32) Four { double x, y, z, w; };
// rw
KERNEL wide(const Four *in, Four *out) { Four v = in[THREAD]; out[THREAD] = {v.y * 2, v.x * 2, v.w * 2, v.z * 2}; }
__device__ __noinline__ void exchange(float **a, float **b) { float *old = *a; *a = *b, *b = old; }
// wr
KERNEL swapped(float *a, float *b) { exchange(&a, &b); b[THREAD] = a[THREAD]; }
// tw
KERNEL padded_rows(float **rows, float *padding) {
  __shared__ float *all[256];
  all[threadIdx.x] = threadIdx.x ? rows[threadIdx.x] : padding;
  __syncthreads();
  all[threadIdx.x ^ 1][0] = 1;
}
// rw
KERNEL searched(float *values, float *counts) {
  float *at = values + THREAD;
  while (*at > 0) at += 3;
  counts[(at - values) >> 4] = 1;
}
// ru
KERNEL clears(float *flags, float *sum) { if (flags[THREAD]) sum[THREAD] = 0; else atomicAdd(sum, 1); }
// wk
KERNEL stored_in_halves(unsigned *out, float *data) { out[0] = (size_t)data, out[3] = (size_t)data >> 32; }
// rw
KERNEL shuffled_in_halves(float *in, float *out) {
  size_t mine = (size_t)(in + THREAD * THREAD);
  unsigned low = __shfl_xor_sync(~0u, (unsigned)mine, 1), high = __shfl_xor_sync(~0u, (unsigned)(mine >> 32), 1);
  out[THREAD] = *(float *)((size_t)high << 32 | low);
}

// ?rw
KERNEL prints_string(char *name, float *out) { printf("%s\n", name); out[THREAD] = 1; }
// ?rw
KERNEL prints_format(char *format, float *out) { printf(format, 1); out[THREAD] = 1; }
// ?nw
KERNEL prints_address(char *name, float *out) { printf("%p\n", name); out[THREAD] = 1; }
// ?ww
KERNEL by_distance(float *first, float *second) { (first + blockIdx.y * (second - first))[THREAD] = 1; }
// ?wrs
KERNEL swapped_anywhere(float *a, float *b, long k) { float *both[2] = {a, b}; exchange(both + (THREAD & 1), both + (~THREAD & 1)); both[1][THREAD] = both[0][k]; }
// ?xxxxxxxxxxrw
KERNEL by_data(Many many, int *which, float *out) { out[THREAD] = many.arrays[which[THREAD]][THREAD]; }
// ?rrrws
KERNEL on_stack(float *a, float *b, float *c, float *out, long k) { float *volatile all[3] = {a, b, c}; out[THREAD] = all[(THREAD + k) % 3][THREAD]; }
__device__ float *hidden;
// ?r
KERNEL through_variable(float *in) { hidden[THREAD] = in[THREAD]; }
// ?rw
KERNEL through_function(void (**function)(float *), float *out) { (*function)(out); }
// ?tw
KERNEL table_of_tables(float ***rows, float *out) { out[THREAD] = rows[blockIdx.y][blockIdx.x][THREAD]; }
// ?sw
KERNEL textured(cudaTextureObject_t texture, float *out) { out[THREAD] = tex1Dfetch<float>(texture, THREAD); }
