// The parts of one phase of an update. Threads wait for each other between the parts.
//
// An algorithm's .cl file, which comes before this file, defines:
//   select_action         turns the actor's outputs into an action
//   phase_is_due          says whether this update runs a phase
//   loss_gradients        computes a phase's loss and gradient on one chunk
//   after_optimiser_step  updates any target networks

// Leaves the gradient of each thread's chunks in that thread's workspace.
INLINE void compute_gradients(WorkGroup group, global Memory *m, int phase, Counters counters, int count,
                              float progress) {
    global Workspace *w = &m->workspaces[group.id];
    PARALLEL_FOR(group, i, STATISTICS + 1) w->phase_statistics[i] = 0.0f;
    BARRIER();
    ulong key = random_key(counters.seed, STREAM_UPDATE, 2 * counters.steps[0] + phase);
    if (PARTIAL_BATCHES & !SDE) key = skip_random_numbers(key, (ulong)m->settings.slice_start * ACTION_SIZE);
    NO_UNROLL for (int chunk = group.id; chunk < CHUNKS; chunk += THREADS) {
        const bool accumulate = CHUNKS > THREADS && chunk >= THREADS;
        if (PARTIAL_BATCHES && accumulate && chunk * CHUNK >= count) break;
        loss_gradients(group, m, w, phase,
                       (LossContext){&m->batch[chunk], chunk * CHUNK, count, accumulate, key, progress});
    }
}

// Sums the threads' gradients into the first workspace. Each thread sums its own span.
INLINE void sum_gradients(WorkGroup group, global Memory *m, int phase, global Statistics *statistics) {
    const uint in_use = group.id == 0 ? as_uint(m->workspaces[0].phase_statistics[STATISTICS]) : 0;
    PARALLEL_FOR(group, i, STATISTICS) if (in_use >> i & 1) record_statistic(statistics, i, total_statistic(m, i));
    const Span own = own_span(group, parameters_of(phase));
    for (int thread = 1; thread < THREADS; thread++)
        PARALLEL_FOR_SPAN(group, i, own)
            AS_VECTORS(m->workspaces[0].gradient)[i] += AS_VECTORS(m->workspaces[thread].gradient)[i];
    BARRIER();
}

INLINE float own_squared_norm(WorkGroup group, const global Memory *m, int phase) {
    return sum_of_squares(group, m->workspaces[0].gradient, own_span(group, parameters_of(phase)));
}

// Each thread must have stored its own squared norm in its workspace.
INLINE float total_squared_norm(const global Memory *m) {
    float squared_norm = 0.0f;
    for (int thread = 0; thread < THREADS; thread++) squared_norm += m->workspaces[thread].squared_norm;
    return squared_norm;
}

// Clips the gradient and steps the optimiser. `squared_norm` is that of the whole gradient. Returns the clipping
// factor.
INLINE float optimiser_step(WorkGroup group, global Memory *m, int phase, Counters *counters, float squared_norm,
                            float progress, global Statistics *statistics) {
    const Span own = own_span(group, parameters_of(phase));
    const global float *gradient = m->workspaces[0].gradient;
    if (group.id == 0 && group.lane == 0) record_statistic(statistics, phase, sqrt(squared_norm));

    const float scale = clip_scale(sqrt(squared_norm), m->settings.max_grad_norm);
    const float rate = SCHEDULED(m, learning_rate, progress);
    const Optimiser optimiser = *(const global Optimiser *)&m->settings.optimiser_0;
    const ulong step = phase ? ++counters->steps[1] : ++counters->steps[0];
    apply_optimiser(group, optimiser, m->online, m->first_moment, m->second_moment, gradient, own, scale, rate, step);
    after_optimiser_step(group, m, phase, *counters);
    return scale;
}
