// TD3 and DDPG: the steps of pytorch/td3.py, for the loop in loop.cl.

BLOCK void choose(const global Memory *m, Turn turn) {
    for (int i = 0; i < ACTION_SIZE; i++) turn.action[i] = vector_tanh(turn.outputs[i]).s0;
}

BLOCK bool is_due(const global Memory *m, int phase, Counters at) {
    return phase == CRITICS_PHASE || at.steps[CRITICS_PHASE] % (ulong)m->settings.policy_delay == 0;
}

BLOCK void gradients(Team team, global Memory *m, global Workspace *w, int phase, Piece piece) {
    // Both phases begin alike: an actor acts, and the critics judge it.
    const bool for_actor = phase == ACTOR_PHASE;
    const global float *parameters = for_actor ? m->online : m->target;
    const global floatv *observations = for_actor ? piece.chunk->observations : piece.chunk->next_observations;
    const global floatv *outputs = mlp_forward(team, ACTOR, parameters, observations, w->actor);
    global floatv *actions = begin_critic_input(team, w, observations);
    const float deviation = m->settings.target_policy_noise, limit = m->settings.target_noise_clip;
    SHARE(team, i, ACTION_SIZE * COLUMNS) {
        actions[i] = vector_tanh(outputs[i]);
        if (!for_actor && limit > 0.0f) {
            const floatv noise = clip(deviation * piece_normals(piece, i % COLUMNS, i / COLUMNS), -limit, limit);
            actions[i] = clip(actions[i] + noise, -1.0f, 1.0f);
        }
    }
    BARRIER();
    lowest_q(team, parameters, w, for_actor ? 1 : CRITICS, for_actor);

    if (!for_actor) {
        critic_gradients(team, m, w, piece, 1.0f);
        return;
    }
    floatv loss = 0.0f;
    SHARE(team, c, COLUMNS) {
        for (int i = c; i < ACTION_SIZE * COLUMNS; i += COLUMNS)
            output_of(ACTOR, w->deltas)[i] =
                of_mean(piece, c, -w->action_gradient[i] * (1.0f - actions[i] * actions[i]));
        loss -= of_mean(piece, c, w->values[c]);
    }
    tally(team, w, ACTOR_LOSS, loss);
    actor_gradients(team, m, w, piece);
}

BLOCK void stepped(Team team, global Memory *m, int phase, Counters at) {
    if (is_due(m, ACTOR_PHASE, at))  // nothing reads the target critics before the next update
        polyak_update(team, m->target, m->online, own_part(team, parameters_of(phase)), m->settings.tau);
}
