// The loss that PPO, A2C and A3C share, as in pytorch/on_policy.py. The algorithm's .cl file, which comes before this
// file, defines policy_objective, value_objective and add_policy_statistics.

INLINE bool phase_is_due(const global Memory *m, int phase, Counters counters) { return true; }

INLINE void actor_loss(WorkGroup group, global Memory *m, global Workspace *w, LossContext ctx) {
    global floatv *outputs = output_of(ACTOR, w->actor);
    floatv loss = 0.0f, entropy = 0.0f, std = 0.0f, diagnostics[2] = {0.0f, 0.0f};
#if SDE
    compute_variances(group, m, w, 0);
#endif
    PARALLEL_FOR(group, c, COLUMNS) {
        const Likelihood likelihood = evaluate_actions(m, w, ctx.chunk, outputs, c);
        floatv column_diagnostics[2] = {0.0f, 0.0f};
        const Objective objective = policy_objective(m, ctx, c, likelihood.log_probability, column_diagnostics);
        const Likelihood grad = {mean_term(ctx, c, objective.grad), mean_term(ctx, c, -m->settings.ent_coef)};
        evaluate_actions_backward(m, w, ctx.chunk, outputs, c, grad, output_of(ACTOR, w->deltas));
        loss += mean_term(ctx, c, objective.loss);
        entropy += mean_term(ctx, c, likelihood.entropy);
        std += mean_term(ctx, c, likelihood.std);
        diagnostics[0] += mean_term(ctx, c, column_diagnostics[0]);
        diagnostics[1] += mean_term(ctx, c, column_diagnostics[1]);
    }
    add_policy_statistics(group, w, loss, diagnostics);
    add_statistic(group, w, ENTROPY_LOSS, -entropy);
    add_statistic(group, w, LOSS, loss - m->settings.ent_coef * entropy);
    if (!OPTIONS) add_statistic(group, w, STD, std);
#if SDE
    log_std_gradient(group, w, ctx.accumulate);
#elif !OPTIONS
    bias_gradient(group, w->noise, ACTION_SIZE, ctx.accumulate, w->gradient + LOG_STD_START);
#endif
}

INLINE void critic_loss(WorkGroup group, global Memory *m, global Workspace *w, LossContext ctx) {
    floatv loss = 0.0f;
    PARALLEL_FOR(group, c, COLUMNS) {
        const Objective objective = value_objective(m, ctx, c, output_of(CRITIC(0), w->actor)[c]);
        output_of(CRITIC(0), w->deltas)[c] = mean_term(ctx, c, m->settings.vf_coef * objective.grad);
        loss += mean_term(ctx, c, objective.loss);
    }
    add_statistic(group, w, VALUE_LOSS, loss);
    add_statistic(group, w, LOSS, m->settings.vf_coef * loss);
}

// The actor and the critic share no parameters, so they take turns in the same activation buffer.
INLINE void loss_gradients(WorkGroup group, global Memory *m, global Workspace *w, int phase, LossContext ctx) {
    NO_UNROLL for (int for_critic = 0; for_critic < 2; for_critic++) {
        const Mlp net = for_critic ? CRITIC(0) : ACTOR;
        mlp_forward(group, net, WEIGHTS(m), ctx.chunk->observations, w->actor);
        if (for_critic) critic_loss(group, m, w, ctx);
        else actor_loss(group, m, w, ctx);
        mlp_backward(group, net, WEIGHTS(m), w->actor, w->deltas);
        store_input_gradient(group, m, w, net, ctx, for_critic);
        mlp_gradient(group, net, ctx.chunk->observations, w->actor, w->deltas, w->transposed, ctx.accumulate,
                     w->gradient);
    }
}

INLINE void after_optimiser_step(WorkGroup group, global Memory *m, int phase, Counters counters) {}
