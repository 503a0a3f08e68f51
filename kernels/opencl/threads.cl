// Several cores on one update. Each runs a team as its own work-group, takes its share of the batch's chunks,
// and then of the parameters. Only PoCL's threaded driver is asked to, since it runs the groups at once.
// Work-groups of several lanes are a GPU's, and wait by ending the launch: see wide.cl.

#define STAGED (THREADS > 1 && LANES > 1)
#define TEAMS(team) (STAGED ? (team).threads : THREADS)

typedef struct {
    int count ALIGNED;  // of the threads that have arrived, or in wide.cl of the batch's samples
    int opened ALIGNED;
} Gate;

#if THREADS == 1 || STAGED
#define SOLE restrict
BLOCK void wait_for_threads(global Gate *gate) {}
#else
#define SOLE  // `restrict` would let the compiler keep values that another thread changes

// On a busy host the thread that is awaited may need this very core.
BLOCK void yield_core(void) {
#if defined(__x86_64__)
    long call = 24;  // sched_yield
    __asm__ volatile("syscall" : "+a"(call) : : "rcx", "r11", "memory");
#elif defined(__aarch64__)
    __asm__ volatile("mov x8, 124\n svc 0" : : : "x0", "x8", "memory");
#endif
}

BLOCK void wait_for_threads(global Gate *gate) {
    const int opened = __atomic_load_n(&gate->opened, __ATOMIC_ACQUIRE);
    if (__atomic_add_fetch(&gate->count, 1, __ATOMIC_ACQ_REL) == THREADS) {
        __atomic_store_n(&gate->count, 0, __ATOMIC_RELAXED);
        __atomic_store_n(&gate->opened, opened ^ 1, __ATOMIC_RELEASE);
    }
    for (uint spins = 1; __atomic_load_n(&gate->opened, __ATOMIC_ACQUIRE) == opened; spins++)
        if (spins % 4096 == 0) yield_core();
}
#endif

// Vectors of parameters, from `first` up to `end`.
typedef struct { int first, end; } Span;

BLOCK Span own_part(Team team, Span all) {
    const int each = (all.end - all.first + TEAMS(team) - 1) / TEAMS(team), first = all.first + team.thread * each;
    return (Span){first, first + each < all.end ? first + each : all.end};
}

#define SHARE_SPAN(team, i, span) for (int i = (span).first + (team).lane; i < (span).end; i += LANES)
