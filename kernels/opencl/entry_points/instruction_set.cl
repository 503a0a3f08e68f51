// The kernel's name tells the host which instruction set the compiler targets. The vector width that PoCL reports is no
// guide: it is 16 even when PoCL builds for AVX2.

#if defined(__AVX512F__)
kernel void avx512(global int *unused) {}
#elif defined(__AVX__)
kernel void avx(global int *unused) {}
#else
kernel void other(global int *unused) {}
#endif
