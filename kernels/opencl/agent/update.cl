// The parts of one phase of an update, around the generated code. Threads wait for each other between the parts.

constant int LOSS_STAGES[] = {STAGE_COUNTS};

// Sums the threads' gradients into the first workspace. Each thread sums its own span.
INLINE void sum_gradients(WorkGroup group, global Memory *m, int phase) {
    const Span own = own_span(group, parameters_of(phase));
    for (int thread = 1; thread < THREADS; thread++)
        PARALLEL_FOR_SPAN(group, i, own)
            AS_VECTORS(m->workspaces[0].gradient)[i] += AS_VECTORS(m->workspaces[thread].gradient)[i];
    BARRIER();
}

// Leaves the phase's gradient in the first workspace. Other threads may read m->applies after their next wait.
INLINE void compute_gradients(WorkGroup group, global Memory *m, Context ctx, int phase) {
    NO_UNROLL for (int stage = 0; stage < LOSS_STAGES[phase]; stage++) {
        run_loss_stage(group, m, ctx, phase, stage);
        wait_for_threads(&m->thread_barrier);
    }
    if (group.id == 0) finish_loss(group, m, ctx, phase);
    sum_gradients(group, m, phase);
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
// factor. The caller then counts the step, and calls `stepped`.
INLINE float optimiser_step(WorkGroup group, global Memory *m, Context ctx, int phase, float squared_norm) {
    if (group.id == 0 && group.lane == 0) record_statistic(ctx.statistics, phase, sqrt(squared_norm));
    const float scale = clip_scale(sqrt(squared_norm), m->settings.max_grad_norm);
    apply_optimiser(group, m->optimisers[phase], m->online, m->first_moment, m->second_moment,
                    m->workspaces[0].gradient, own_span(group, parameters_of(phase)), scale,
                    m->settings.learning_rate, ctx.counters->steps[phase] + 1);
    return scale;
}

// Whether the optimiser steps in a phase that runs. Any loss must have been finished.
INLINE bool applies(const global Memory *m, bool computes_gradients, bool may_apply) {
    return may_apply && (!computes_gradients || m->applies);
}

// Runs the parts above on a CPU's threads, or on one work-group. Returns whether the optimiser stepped.
INLINE bool run_phase(WorkGroup group, global Memory *m, Context ctx, int phase, bool computes_gradients,
                      bool may_apply) {
    if (computes_gradients) compute_gradients(group, m, ctx, phase);
    float squared_norm = own_squared_norm(group, m, phase);
#if THREADS > 1
    m->workspaces[group.id].squared_norm = squared_norm;
    wait_for_threads(&m->thread_barrier);
    squared_norm = total_squared_norm(m);
#endif
    const bool steps = applies(m, computes_gradients, may_apply);
    if (steps) optimiser_step(group, m, ctx, phase, squared_norm);
    wait_for_threads(&m->thread_barrier);
    return steps;
}
