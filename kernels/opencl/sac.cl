// Soft actor-critic: the steps of pytorch/sac.py, for the loop in loop.cl.

BLOCK floatv bounded_log_std(floatv raw) { return clip(raw, -20.0f, 2.0f); }

BLOCK void choose(const global Memory *m, Turn turn) {
    for (int i = 0; i < ACTION_SIZE; i++) {
        const floatv std = vector_exp(bounded_log_std(turn.outputs[ACTION_SIZE + i]));
        turn.action[i] = vector_tanh(turn.outputs[i] + std * policy_normal(turn, i)).s0;
    }
}

BLOCK bool is_due(const global Memory *m, int phase, Counters at) { return true; }

// 1 - tanh² x, in a form that keeps its digits where tanh is near 1.
BLOCK floatv tanh_slope(floatv x) {
    const floatv small = vector_exp(-2.0f * fabs(x));
    return 4.0f * small / ((1.0f + small) * (1.0f + small));
}

// From the squashed Gaussian. It leaves w->log_probabilities, and the scaled noise in w->noise.
BLOCK void sample_actions(Team team, global Workspace *w, Piece piece, const global floatv *means,
                          global floatv *actions) {
    SHARE(team, c, COLUMNS) {
        floatv log_probability = 0.0f;
        for (int i = c; i < ACTION_SIZE * COLUMNS; i += COLUMNS) {
            const floatv log_std = bounded_log_std(means[ACTION_SIZE * COLUMNS + i]);
            const floatv normal = piece_normals(piece, c, i / COLUMNS);
            w->noise[i] = vector_exp(log_std) * normal;
            actions[i] = vector_tanh(means[i] + w->noise[i]);
            log_probability -= 0.5f * normal * normal + log_std + HALF_LOG_TWO_PI
                             + vector_log(tanh_slope(means[i] + w->noise[i]) + 1e-6f);
        }
        w->log_probabilities[c] = log_probability;
    }
    BARRIER();
}

BLOCK void gradients(Team team, global Memory *m, global Workspace *w, int phase, Piece piece) {
    const float ent_coef = LEARNS_ENTROPY ? vector_exp(m->online[VECTOR_START]).s0 : m->settings.ent_coef;

    // Both phases begin alike: the actor acts, and the critics judge it.
    const bool for_actor = phase == ACTOR_PHASE;
    const global floatv *observations = for_actor ? piece.chunk->observations : piece.chunk->next_observations;
    const global floatv *outputs = mlp_forward(team, ACTOR, m->online, observations, w->actor);
    global floatv *actions = begin_critic_input(team, w, observations);
    sample_actions(team, w, piece, outputs, actions);
    lowest_q(team, for_actor ? m->online : m->target, w, CRITICS, for_actor);

    if (!for_actor) {
        SHARE(team, c, COLUMNS) w->values[c] -= ent_coef * w->log_probabilities[c];
        BARRIER();
        critic_gradients(team, m, w, piece, 0.5f);
        return;
    }
    global floatv *mean_gradient = output_of(ACTOR, w->deltas);
    global floatv *log_std_gradient = mean_gradient + ACTION_SIZE * COLUMNS;
    floatv loss = 0.0f, entropy = 0.0f, whole = 0.0f;
    SHARE(team, c, COLUMNS) {
        for (int i = c; i < ACTION_SIZE * COLUMNS; i += COLUMNS) {
            const floatv slope = tanh_slope(outputs[i] + w->noise[i]), raw = outputs[ACTION_SIZE * COLUMNS + i];
            const floatv unsquashed = slope * (2.0f * ent_coef * actions[i] / (slope + 1e-6f) - w->action_gradient[i]);
            mean_gradient[i] = of_mean(piece, c, unsquashed);
            log_std_gradient[i] =
                bounded_log_std(raw) == raw ? of_mean(piece, c, unsquashed * w->noise[i] - ent_coef) : 0.0f;
        }
        loss += of_mean(piece, c, ent_coef * w->log_probabilities[c] - w->values[c]);
        entropy -= of_mean(piece, c, w->log_probabilities[c]);
        whole += of_mean(piece, c, 1.0f);
    }
    tally(team, w, ACTOR_LOSS, loss);
    tally(team, w, ENTROPY, entropy);
    tally(team, w, ENT_COEF, ent_coef * whole);
#if LEARNS_ENTROPY
    const floatv excess = entropy - m->settings.target_entropy * whole;
    const float slope = team_sum(team, excess);
    if (team.lane == 0) w->gradient[VECTOR_START] = slope + (piece.adds ? w->gradient[VECTOR_START] : 0.0f);
    tally(team, w, ENT_COEF_LOSS, m->online[VECTOR_START] * excess);
#endif
    actor_gradients(team, m, w, piece);
}

BLOCK void stepped(Team team, global Memory *m, int phase, Counters at) {
    if (phase == CRITICS_PHASE && at.steps[phase] % (ulong)m->settings.target_update_interval == 0)
        polyak_update(team, m->target, m->online, own_part(team, parameters_of(phase)), m->settings.tau);
}
