// The kernel's name tells the host which instructions the compiler emits. The vector width that PoCL
// reports is 16 even when it builds for AVX2.

#if defined(__AVX512F__)
kernel void avx512(global int *unused) {}
#elif defined(__AVX__)
kernel void avx(global int *unused) {}
#else
kernel void other(global int *unused) {}
#endif
