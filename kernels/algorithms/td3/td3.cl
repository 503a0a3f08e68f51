// TD3 and DDPG for the fused loop. agent.py has the same losses in torch.

INLINE void select_action(const global Memory *m, ActionRequest request) {
    for (int i = 0; i < ACTION_SIZE; i++) request.action[i] = vector_tanh(request.outputs[i]).s0;
}

INLINE bool phase_is_due(const global Memory *m, int phase, Counters counters) {
    return phase == CRITICS_PHASE || counters.steps[CRITICS_PHASE] % (ulong)m->settings.policy_delay == 0;
}

INLINE void loss_gradients(WorkGroup group, global Memory *m, global Workspace *w, int phase, LossContext ctx) {
    // Both phases start by computing the actions [ACTION_SIZE][COLUMNS] and their Q values.
    const bool for_actor = phase == ACTOR_PHASE;
    const global float *parameters = for_actor ? m->online : m->target;
    const global floatv *observations = for_actor ? ctx.chunk->observations : ctx.chunk->next_observations;
    const global floatv *outputs = mlp_forward(group, ACTOR, parameters, observations, w->actor);
    global floatv *actions = begin_critic_input(group, w, observations);
    const float noise_std = m->settings.target_policy_noise, noise_clip = m->settings.target_noise_clip;
    PARALLEL_FOR(group, i, ACTION_SIZE * COLUMNS) {
        actions[i] = vector_tanh(outputs[i]);
        if (!for_actor && noise_clip > 0.0f) {
            const floatv noise = clip(noise_std * loss_normals(ctx, i % COLUMNS, i / COLUMNS), -noise_clip, noise_clip);
            actions[i] = clip(actions[i] + noise, -1.0f, 1.0f);
        }
    }
    BARRIER();
    min_q(group, parameters, w, for_actor ? 1 : CRITICS, for_actor);

    if (!for_actor) {
        critic_gradients(group, m, w, ctx, 1.0f);
        return;
    }
    floatv loss = 0.0f;
    PARALLEL_FOR(group, c, COLUMNS) {
        for (int i = c; i < ACTION_SIZE * COLUMNS; i += COLUMNS)
            output_of(ACTOR, w->deltas)[i] =
                mean_term(ctx, c, -w->action_gradient[i] * (1.0f - actions[i] * actions[i]));
        loss -= mean_term(ctx, c, w->values[c]);
    }
    add_statistic(group, w, ACTOR_LOSS, loss);
    actor_gradients(group, m, w, ctx);
}

INLINE void after_optimiser_step(WorkGroup group, global Memory *m, int phase, Counters counters) {
    if (phase_is_due(m, ACTOR_PHASE, counters))  // nothing reads the target critics before the next update
        polyak_update(group, m->target, m->online, own_span(group, parameters_of(phase)), m->settings.tau);
}
