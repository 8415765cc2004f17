// cuBLAS's older overloads of the mixed-precision products, which name the arithmetic by a data type.
#pragma once

#include <hipblas/hipblas.h>

namespace hipext::compat {

template <class Product>
hipblasStatus_t with_compute_type(hipDataType type, Product product) {
  if (type == HIP_R_16F) return product(HIPBLAS_COMPUTE_16F);
  if (type == HIP_R_32F || type == HIP_C_32F) return product(HIPBLAS_COMPUTE_32F);
  if (type == HIP_R_64F || type == HIP_C_64F) return product(HIPBLAS_COMPUTE_64F);
  if (type == HIP_R_32I) return product(HIPBLAS_COMPUTE_32I);
  return HIPBLAS_STATUS_NOT_SUPPORTED;
}

}  // namespace hipext::compat

template <class = void>
hipblasStatus_t hipblasGemmEx(hipblasHandle_t handle, hipblasOperation_t op_a, hipblasOperation_t op_b, int m, int n,
                              int k, const void* alpha, const void* a, hipDataType a_type, int lda, const void* b,
                              hipDataType b_type, int ldb, const void* beta, void* c, hipDataType c_type, int ldc,
                              hipDataType type, hipblasGemmAlgo_t algorithm) {
  return hipext::compat::with_compute_type(type, [&](hipblasComputeType_t compute) {
    return hipblasGemmEx(handle, op_a, op_b, m, n, k, alpha, a, a_type, lda, b, b_type, ldb, beta, c, c_type, ldc,
                         compute, algorithm);
  });
}

// cuBLAS takes constant arrays of pointers. hipBLAS only reads them too, but does not say so.
template <class = void>
hipblasStatus_t hipblasGemmBatchedEx(hipblasHandle_t handle, hipblasOperation_t op_a, hipblasOperation_t op_b, int m,
                                     int n, int k, const void* alpha, const void* const a[], hipDataType a_type,
                                     int lda, const void* const b[], hipDataType b_type, int ldb, const void* beta,
                                     void* const c[], hipDataType c_type, int ldc, int count, hipDataType type,
                                     hipblasGemmAlgo_t algorithm) {
  return hipext::compat::with_compute_type(type, [&](hipblasComputeType_t compute) {
    return hipblasGemmBatchedEx(handle, op_a, op_b, m, n, k, alpha, const_cast<const void**>(a), a_type, lda,
                                const_cast<const void**>(b), b_type, ldb, beta, const_cast<void**>(c), c_type, ldc,
                                count, compute, algorithm);
  });
}

template <class = void>
hipblasStatus_t hipblasGemmStridedBatchedEx(hipblasHandle_t handle, hipblasOperation_t op_a, hipblasOperation_t op_b,
                                            int m, int n, int k, const void* alpha, const void* a, hipDataType a_type,
                                            int lda, long long a_stride, const void* b, hipDataType b_type, int ldb,
                                            long long b_stride, const void* beta, void* c, hipDataType c_type, int ldc,
                                            long long c_stride, int count, hipDataType type,
                                            hipblasGemmAlgo_t algorithm) {
  return hipext::compat::with_compute_type(type, [&](hipblasComputeType_t compute) {
    return hipblasGemmStridedBatchedEx(handle, op_a, op_b, m, n, k, alpha, a, a_type, lda, a_stride, b, b_type, ldb,
                                       b_stride, beta, c, c_type, ldc, c_stride, count, compute, algorithm);
  });
}
