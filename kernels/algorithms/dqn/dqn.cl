// DQN for the fused loop. agent.py has the same loss in torch. ACTOR is the Q network.

INLINE void select_action(const global Memory *m, ActionRequest request) {
    *request.action = best_option(request, 0, OPTIONS);
}

INLINE bool phase_is_due(const global Memory *m, int phase, Counters counters) { return true; }

INLINE void loss_gradients(WorkGroup group, global Memory *m, global Workspace *w, int phase, LossContext ctx) {
    const global Chunk *batch = ctx.chunk;

    // The TD target goes into w->values. Q values are [OPTIONS][COLUMNS].
    const global floatv *next_q = mlp_forward(group, ACTOR, m->target, batch->next_observations, w->deltas);
    const global floatv *selecting_q =
        DOUBLE_Q ? mlp_forward(group, ACTOR, m->online, batch->next_observations, w->actor) : next_q;
    PARALLEL_FOR(group, c, COLUMNS) {
        floatv best = -INFINITY, next_value = next_q[c];
        for (int a = 0; a < OPTIONS; a++) {
            intv better = selecting_q[a * COLUMNS + c] > best;
            if (MASKED) better &= batch->next_observations[(MASKED * (FEATURES + a)) * COLUMNS + c] > 0.0f;
            best = better ? selecting_q[a * COLUMNS + c] : best;
            next_value = better ? next_q[a * COLUMNS + c] : next_value;
        }
        w->values[c] = batch->rewards[c] + batch->discounts[c] * next_value;
    }
    BARRIER();

    const global floatv *all_q = mlp_forward(group, ACTOR, m->online, batch->observations, w->actor);
    global floatv *q_gradient = output_of(ACTOR, w->deltas);
    floatv loss = 0.0f, q_mean = 0.0f;
    PARALLEL_FOR(group, c, COLUMNS) {
        floatv q = 0.0f;
        for (int a = 0; a < OPTIONS; a++) q = batch->actions[c] == (float)a ? all_q[a * COLUMNS + c] : q;
        // The Huber loss's derivative.
        const floatv td_error = q - w->values[c], huber_grad = clip(td_error, -1.0f, 1.0f);
        const floatv weighted = mean_term(ctx, c, batch->weights[c] * huber_grad);
        for (int a = 0; a < OPTIONS; a++) q_gradient[a * COLUMNS + c] = batch->actions[c] == (float)a ? weighted : 0.0f;
        td_errors_of(m, ctx)[c] = td_error;
        loss += weighted * (td_error - 0.5f * huber_grad);
        q_mean += mean_term(ctx, c, q);
    }
    add_statistic(group, w, LOSS, loss);
    add_statistic(group, w, Q_MEAN, q_mean);

    mlp_backward(group, ACTOR, m->online, w->actor, w->deltas);
    store_input_gradient(group, m, w, ACTOR, ctx, false);
    mlp_gradient(group, ACTOR, batch->observations, w->actor, w->deltas, w->transposed, ctx.accumulate, w->gradient);
}

INLINE void after_optimiser_step(WorkGroup group, global Memory *m, int phase, Counters counters) {}
