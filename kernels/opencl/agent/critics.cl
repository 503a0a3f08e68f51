// The Q networks for continuous actions, which TD3 and SAC share, as in pytorch/critics.py.

enum { CRITICS_PHASE, ACTOR_PHASE };

// Copies observations [FEATURES][COLUMNS] into the critics' input, and returns where the actions [ACTION_SIZE][COLUMNS]
// go.
INLINE global floatv *begin_critic_input(WorkGroup group, global Workspace *w, const global floatv *observations) {
    PARALLEL_FOR(group, i, FEATURES * COLUMNS) w->critic_input[i] = observations[i];
    BARRIER();
    return w->critic_input + FEATURES * COLUMNS;
}

// Stores in w->values the minimum Q value of w->critic_input over the first `critics` critics. If `with_gradient`,
// stores that Q value's gradient at the action in w->action_gradient.
INLINE void min_q(WorkGroup group, const global float *parameters, global Workspace *w, int critics,
                  bool with_gradient) {
    NO_UNROLL for (int number = 0; number < critics; number++) {
        const global floatv *q = mlp_forward(group, CRITIC(number), parameters, w->critic_input, w->critic);
        if (with_gradient) {
            PARALLEL_FOR(group, c, COLUMNS) output_of(CRITIC(number), w->deltas)[c] = 1.0f;
            BARRIER();
            mlp_backward(group, CRITIC(number), parameters, w->critic, w->deltas);
            mlp_input_gradient(group, CRITIC(number), parameters, w->deltas, FEATURES, ACTION_SIZE,
                               w->critic_action_gradient);
        }
        PARALLEL_FOR(group, c, COLUMNS) {
            const intv keeps_minimum = number ? w->values[c] <= q[c] : 0;
            w->values[c] = keeps_minimum ? w->values[c] : q[c];
            for (int i = c; with_gradient && i < ACTION_SIZE * COLUMNS; i += COLUMNS)
                w->action_gradient[i] = keeps_minimum ? w->action_gradient[i] : w->critic_action_gradient[i];
        }
        BARRIER();
    }
}

// Computes the gradient of `scale` times each critic's squared TD error. w->values holds the next observations' values.
INLINE void critic_gradients(WorkGroup group, global Memory *m, global Workspace *w, LossContext ctx, float scale) {
    const global Chunk *batch = ctx.chunk;
    const global floatv *inputs = (const global floatv *)batch;  // its observations and actions
    floatv loss = 0.0f, q_mean = 0.0f;
    NO_UNROLL for (int number = 0; number < CRITICS; number++) {
        const Mlp critic = CRITIC(number);
        const global floatv *q = mlp_forward(group, critic, m->online, inputs, w->critic);
        PARALLEL_FOR(group, c, COLUMNS) {
            const floatv td_error = q[c] - (batch->rewards[c] + batch->discounts[c] * w->values[c]);
            const floatv weighted = mean_term(ctx, c, scale * batch->weights[c] * td_error);
            output_of(critic, w->deltas)[c] = 2.0f * weighted;
            td_errors_of(m, ctx)[c] = (number ? td_errors_of(m, ctx)[c] : 0.0f) + fabs(td_error) / CRITICS;
            loss += weighted * td_error;
            q_mean += mean_term(ctx, c, q[c] / CRITICS);
        }
        BARRIER();
        mlp_backward(group, critic, m->online, w->critic, w->deltas);
        mlp_gradient(group, critic, inputs, w->critic, w->deltas, w->transposed, ctx.accumulate, w->gradient);
    }
    add_statistic(group, w, CRITIC_LOSS, loss);
    add_statistic(group, w, Q_MEAN, q_mean);
}

// Backpropagates the gradient at output_of(ACTOR, w->deltas) to the actor's parameters.
INLINE void actor_gradients(WorkGroup group, global Memory *m, global Workspace *w, LossContext ctx) {
#if SDE
    log_std_gradient(group, w, ctx.accumulate);
    backward_with_noise(group, m, w);
#else
    mlp_backward(group, ACTOR, m->online, w->actor, w->deltas);
#endif
    mlp_gradient(group, ACTOR, ctx.chunk->observations, w->actor, w->deltas, w->transposed, ctx.accumulate,
                 w->gradient);
}
