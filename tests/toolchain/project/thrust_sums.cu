#include <thrust/execution_policy.h>
#include <thrust/reduce.h>

int total(const int* values, int count) { return thrust::reduce(thrust::device, values, values + count); }
