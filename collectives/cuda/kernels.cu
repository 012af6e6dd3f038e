/* The kernels' entry points, and the four operations that are single instructions on a GPU. */
#define DEVICE static __device__ __forceinline__
#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)
#define ROLLED(i, first, end) _Pragma("unroll 1") for (int i = (first); i < (end); i++)

#include "collectives/cuda/folding.h"

DEVICE piece_t load_aligned(const char *address)
{
    const uint4 words = *(const uint4 *)address;
    return {{words.x, words.y, words.z, words.w}};
}

DEVICE void store_aligned(char *address, piece_t piece)
{
    *(uint4 *)address = make_uint4(piece.words[0], piece.words[1], piece.words[2], piece.words[3]);
}

DEVICE float f16_widen(uint16_t bits)
{
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

DEVICE uint16_t f16_round(float value)
{
    uint16_t bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

#define DEFINE_KERNEL(type, name, math, width)                                                     \
    extern "C" __global__ __launch_bounds__(ZCOLL_CUDA_BLOCK_THREADS) void zcoll_fold_##name(      \
        const __grid_constant__ zcoll_fold_t fold)                                                 \
    {                                                                                              \
        name##_fold(&fold, (size_t)blockIdx.x *blockDim.x + threadIdx.x,                           \
                    (size_t)gridDim.x * blockDim.x);                                               \
    }

ZCOLL_CUDA_KERNELS(DEFINE_KERNEL)
