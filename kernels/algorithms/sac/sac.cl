// Soft actor-critic for the fused loop. agent.py has the same losses in torch.

// Before tanh squashes it, an action is mean + noise, and the noise has the standard deviation exp(log_std).
typedef struct { floatv mean, noise, log_std; } Gaussian;

#if SDE
INLINE floatv bounded_mean(const global Memory *m, floatv raw) {
    return clip(raw, -m->settings.mean_limit, m->settings.mean_limit);
}

INLINE void select_action(const global Memory *m, ActionRequest request) {
    for (int i = 0; i < ACTION_SIZE; i++)
        request.action[i] = vector_tanh(bounded_mean(m, request.outputs[i]) + exploration_noise(m, request, i)).s0;
}

// Samples vector `i` of the actions [ACTION_SIZE][COLUMNS], and stores its standardised noise in `normal`.
INLINE Gaussian sample_gaussian(const global Memory *m, global Workspace *w, LossContext ctx,
                                const global floatv *outputs, int i, floatv *normal) {
    *normal = w->noise[i] / sqrt(w->variances[i]);
    return (Gaussian){bounded_mean(m, outputs[i]), w->noise[i], 0.5f * vector_log(w->variances[i])};
}

// Backpropagates to the actor's outputs. `grad` is the loss's gradient at the action before tanh, and `weight` is its
// gradient at the action's log density.
INLINE void action_backward(const global Memory *m, global Workspace *w, const global floatv *outputs, int i,
                            floatv grad, floatv weight) {
    const floatv scaled_noise = w->noise[i] / w->variances[i];
    output_of(ACTOR, w->deltas)[i] = bounded_mean(m, outputs[i]) == outputs[i] ? grad : 0.0f;
    w->variances[i] = weight * (scaled_noise * w->noise[i] - 1.0f) / w->variances[i];
    w->noise[i] = grad - weight * scaled_noise;
}
#else
INLINE floatv bounded_mean(const global Memory *m, floatv raw) { return raw; }

INLINE floatv bounded_log_std(floatv raw) { return clip(raw, -20.0f, 2.0f); }

INLINE void select_action(const global Memory *m, ActionRequest request) {
    for (int i = 0; i < ACTION_SIZE; i++) {
        const floatv std = vector_exp(bounded_log_std(request.outputs[ACTION_SIZE + i]));
        request.action[i] = vector_tanh(request.outputs[i] + std * policy_normal(request, i)).s0;
    }
}

INLINE Gaussian sample_gaussian(const global Memory *m, global Workspace *w, LossContext ctx,
                                const global floatv *outputs, int i, floatv *normal) {
    const floatv log_std = bounded_log_std(outputs[ACTION_SIZE * COLUMNS + i]);
    *normal = loss_normals(ctx, i % COLUMNS, i / COLUMNS);
    return (Gaussian){outputs[i], vector_exp(log_std) * *normal, log_std};
}

INLINE void action_backward(const global Memory *m, global Workspace *w, const global floatv *outputs, int i,
                            floatv grad, floatv weight) {
    global floatv *gradient = output_of(ACTOR, w->deltas);
    const floatv raw = outputs[ACTION_SIZE * COLUMNS + i];
    gradient[i] = grad;
    gradient[ACTION_SIZE * COLUMNS + i] = bounded_log_std(raw) == raw ? grad * w->noise[i] - weight : 0.0f;
}
#endif

INLINE bool phase_is_due(const global Memory *m, int phase, Counters counters) { return true; }

// Returns 1 - tanh² x, in a form that stays accurate where tanh is near 1.
INLINE floatv tanh_derivative(floatv x) {
    const floatv decay = vector_exp(-2.0f * fabs(x));
    return 4.0f * decay / ((1.0f + decay) * (1.0f + decay));
}

// Samples actions [ACTION_SIZE][COLUMNS] from the squashed Gaussian. Fills w->log_probabilities, and stores the scaled
// noise in w->noise.
INLINE void sample_actions(WorkGroup group, const global Memory *m, global Workspace *w, LossContext ctx,
                           const global floatv *outputs, global floatv *actions) {
#if SDE
    compute_variances(group, m, w, ctx.key);
#endif
    PARALLEL_FOR(group, c, COLUMNS) {
        floatv log_probability = 0.0f, normal;
        for (int i = c; i < ACTION_SIZE * COLUMNS; i += COLUMNS) {
            const Gaussian gaussian = sample_gaussian(m, w, ctx, outputs, i, &normal);
            w->noise[i] = gaussian.noise;
            actions[i] = vector_tanh(gaussian.mean + gaussian.noise);
            log_probability -= 0.5f * normal * normal + gaussian.log_std + HALF_LOG_TWO_PI
                             + vector_log(tanh_derivative(gaussian.mean + gaussian.noise) + 1e-6f);
        }
        w->log_probabilities[c] = log_probability;
    }
    BARRIER();
}

INLINE void loss_gradients(WorkGroup group, global Memory *m, global Workspace *w, int phase, LossContext ctx) {
#if LEARNS_ENTROPY
    const float log_ent_coef = m->online[LOG_ENT_COEF_START], ent_coef = vector_exp(log_ent_coef).s0;
#else
    const float ent_coef = m->settings.ent_coef;
#endif

    // Both phases start by sampling the actions and computing their Q values.
    const bool for_actor = phase == ACTOR_PHASE;
    const global floatv *observations = for_actor ? ctx.chunk->observations : ctx.chunk->next_observations;
    const global floatv *outputs = mlp_forward(group, ACTOR, m->online, observations, w->actor);
    global floatv *actions = begin_critic_input(group, w, observations);
    sample_actions(group, m, w, ctx, outputs, actions);
    min_q(group, for_actor ? m->online : m->target, w, CRITICS, for_actor);

    if (!for_actor) {
        PARALLEL_FOR(group, c, COLUMNS) w->values[c] -= ent_coef * w->log_probabilities[c];
        BARRIER();
        critic_gradients(group, m, w, ctx, 0.5f);
        return;
    }
    floatv loss = 0.0f, entropy = 0.0f, batch_share = 0.0f;
    PARALLEL_FOR(group, c, COLUMNS) {
        for (int i = c; i < ACTION_SIZE * COLUMNS; i += COLUMNS) {
            const floatv derivative = tanh_derivative(bounded_mean(m, outputs[i]) + w->noise[i]);
            const floatv pre_tanh_grad =
                derivative * (2.0f * ent_coef * actions[i] / (derivative + 1e-6f) - w->action_gradient[i]);
            action_backward(m, w, outputs, i, mean_term(ctx, c, pre_tanh_grad), mean_term(ctx, c, ent_coef));
        }
        loss += mean_term(ctx, c, ent_coef * w->log_probabilities[c] - w->values[c]);
        entropy -= mean_term(ctx, c, w->log_probabilities[c]);
        batch_share += mean_term(ctx, c, 1.0f);
    }
    add_statistic(group, w, ACTOR_LOSS, loss);
    add_statistic(group, w, ENTROPY, entropy);
    add_statistic(group, w, ENT_COEF, ent_coef * batch_share);
#if LEARNS_ENTROPY
    const floatv entropy_excess = entropy - m->settings.target_entropy * batch_share;
    const float grad = group_sum(group, entropy_excess);
    if (group.lane == 0)
        w->gradient[LOG_ENT_COEF_START] = grad + (ctx.accumulate ? w->gradient[LOG_ENT_COEF_START] : 0.0f);
    add_statistic(group, w, ENT_COEF_LOSS, log_ent_coef * entropy_excess);
#endif
    actor_gradients(group, m, w, ctx);
}

INLINE void after_optimiser_step(WorkGroup group, global Memory *m, int phase, Counters counters) {
    if (phase == CRITICS_PHASE && counters.steps[phase] % (ulong)m->settings.target_update_interval == 0)
        polyak_update(group, m->target, m->online, own_span(group, parameters_of(phase)), m->settings.tau);
}
