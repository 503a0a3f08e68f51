// Several cores share one update. Each thread is a work-group, which takes its share of the batch's chunks and then of
// the parameters.
//
// On a CPU the threads meet at a spin barrier. That needs PoCL's threaded driver, which runs the groups at the same
// time. A GPU's work-groups cannot wait for each other, so they meet by ending the launch: see staged_loop.cl.

#define STAGED (THREADS > 1 && LANES > 1)
#define GROUPS(group) (STAGED ? (group).count : THREADS)

typedef struct {
    int count ALIGNED;       // the threads that have arrived; staged_loop.cl keeps the batch's size here
    int generation ALIGNED;  // flips when the last thread arrives
} ThreadBarrier;

// `restrict` would let the compiler keep, across a barrier, a value that another lane or thread changes.
#if THREADS == 1 && LANES == 1
#define RESTRICT restrict
#else
#define RESTRICT
#endif

#if THREADS == 1 || STAGED
INLINE void wait_for_threads(global ThreadBarrier *thread_barrier) {}
#else
// On a busy host, the thread that this one waits for may need this core.
INLINE void yield_core(void) {
#if defined(__x86_64__)
    long call = 24;  // sched_yield
    __asm__ volatile("syscall" : "+a"(call) : : "rcx", "r11", "memory");
#elif defined(__aarch64__)
    __asm__ volatile("mov x8, 124\n svc 0" : : : "x0", "x8", "memory");
#endif
}

INLINE void wait_for_threads(global ThreadBarrier *thread_barrier) {
    const int generation = __atomic_load_n(&thread_barrier->generation, __ATOMIC_ACQUIRE);
    if (__atomic_add_fetch(&thread_barrier->count, 1, __ATOMIC_ACQ_REL) == THREADS) {
        __atomic_store_n(&thread_barrier->count, 0, __ATOMIC_RELAXED);
        __atomic_store_n(&thread_barrier->generation, generation ^ 1, __ATOMIC_RELEASE);
    }
    for (uint spins = 1; __atomic_load_n(&thread_barrier->generation, __ATOMIC_ACQUIRE) == generation; spins++)
        if (spins % 4096 == 0) yield_core();
}
#endif

// A range of parameters, in vectors. `end` is exclusive.
typedef struct { int first, end; } Span;

// Returns this work-group's share of `all`.
INLINE Span own_span(WorkGroup group, Span all) {
    const int length = (all.end - all.first + GROUPS(group) - 1) / GROUPS(group), first = all.first + group.id * length;
    return (Span){first, first + length < all.end ? first + length : all.end};
}

#define PARALLEL_FOR_SPAN(group, i, span) for (int i = (span).first + (group).lane; i < (span).end; i += LANES)
