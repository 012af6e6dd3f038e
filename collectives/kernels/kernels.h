/* Reduction kernels for CPU memory. The numeric rules stand in zcoll.h, at zcoll_op_t. */
#pragma once

#include "zcoll.h"

/* One pass: out = (left op right) / divisor, element by element.
 *
 * Pointers may have any alignment, and the output may be exactly an input of the same width.
 * The three types are all equal, or a mix of ZCOLL_F32 and one 16-bit float type; arithmetic on
 * 16-bit floats is in float32, and rounds to nearest even only where `out_type` is narrow.
 * Arithmetic leaves every NaN as the positive quiet one, and MIN and MAX order -0 below +0, so
 * the bits depend neither on the order of the operands nor on the instruction set. */
typedef struct {
    const void *left;
    const void *right; /* NULL: only convert `left` to `out_type` */
    void *out;
    size_t count;
    zcoll_type_t left_type, right_type, out_type;
    zcoll_op_t op; /* ZCOLL_AVG adds; dividing is up to `divisor` */
    int divisor;   /* 0: none */
    bool streams;  /* write the output as zcoll_kernel_stream() does */
} zcoll_pass_t;

/* For operands whose type and op go together, and are not ZCOLL_STRUCT and ZCOLL_CUSTOM. */
void zcoll_kernel_run(const zcoll_pass_t *pass);

/* memcpy() with stores that bypass the caches, so that the lines it overwrites are not read first.
 * That pays only for memory that is not cached, and would be evicted before its next use.
 * Where the CPU has no such stores, it is memcpy(). */
void zcoll_kernel_stream(void *out, const void *from, size_t size);
