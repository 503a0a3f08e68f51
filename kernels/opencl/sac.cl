// Soft actor-critic: the steps of pytorch/sac.py, for the loop in loop.cl.

// Before it is squashed, an action is a mean, and noise with this deviation.
typedef struct { floatv mean, noise, log_std; } Gaussian;

#if SDE
BLOCK floatv bounded_mean(const global Memory *m, floatv raw) {
    return clip(raw, -m->settings.mean_limit, m->settings.mean_limit);
}

BLOCK void choose(const global Memory *m, Turn turn) {
    for (int i = 0; i < ACTION_SIZE; i++)
        turn.action[i] = vector_tanh(bounded_mean(m, turn.outputs[i]) + exploration_noise(m, turn, i)).s0;
}

// Vector `i` of the actions, and in `normal` its noise in deviations.
BLOCK Gaussian draw_action(const global Memory *m, global Workspace *w, Piece piece, const global floatv *outputs,
                           int i, floatv *normal) {
    *normal = w->noise[i] / sqrt(w->variances[i]);
    return (Gaussian){bounded_mean(m, outputs[i]), w->noise[i], 0.5f * vector_log(w->variances[i])};
}

// From the loss's gradient for that action before it is squashed. `weight` is that of its log density.
BLOCK void action_backward(const global Memory *m, global Workspace *w, const global floatv *outputs, int i,
                           floatv slope, floatv weight) {
    const floatv pull = w->noise[i] / w->variances[i];
    output_of(ACTOR, w->deltas)[i] = bounded_mean(m, outputs[i]) == outputs[i] ? slope : 0.0f;
    w->variances[i] = weight * (pull * w->noise[i] - 1.0f) / w->variances[i];
    w->noise[i] = slope - weight * pull;
}
#else
BLOCK floatv bounded_mean(const global Memory *m, floatv raw) { return raw; }

BLOCK floatv bounded_log_std(floatv raw) { return clip(raw, -20.0f, 2.0f); }

BLOCK void choose(const global Memory *m, Turn turn) {
    for (int i = 0; i < ACTION_SIZE; i++) {
        const floatv std = vector_exp(bounded_log_std(turn.outputs[ACTION_SIZE + i]));
        turn.action[i] = vector_tanh(turn.outputs[i] + std * policy_normal(turn, i)).s0;
    }
}

BLOCK Gaussian draw_action(const global Memory *m, global Workspace *w, Piece piece, const global floatv *outputs,
                           int i, floatv *normal) {
    const floatv log_std = bounded_log_std(outputs[ACTION_SIZE * COLUMNS + i]);
    *normal = piece_normals(piece, i % COLUMNS, i / COLUMNS);
    return (Gaussian){outputs[i], vector_exp(log_std) * *normal, log_std};
}

BLOCK void action_backward(const global Memory *m, global Workspace *w, const global floatv *outputs, int i,
                           floatv slope, floatv weight) {
    global floatv *gradient = output_of(ACTOR, w->deltas);
    const floatv raw = outputs[ACTION_SIZE * COLUMNS + i];
    gradient[i] = slope;
    gradient[ACTION_SIZE * COLUMNS + i] = bounded_log_std(raw) == raw ? slope * w->noise[i] - weight : 0.0f;
}
#endif

BLOCK bool is_due(const global Memory *m, int phase, Counters at) { return true; }

// 1 - tanh² x, in a form that keeps its digits where tanh is near 1.
BLOCK floatv tanh_slope(floatv x) {
    const floatv small = vector_exp(-2.0f * fabs(x));
    return 4.0f * small / ((1.0f + small) * (1.0f + small));
}

// From the squashed Gaussian. It leaves w->log_probabilities, and the scaled noise in w->noise.
BLOCK void sample_actions(Team team, const global Memory *m, global Workspace *w, Piece piece,
                          const global floatv *outputs, global floatv *actions) {
#if SDE
    find_variances(team, m, w, piece.key);
#endif
    SHARE(team, c, COLUMNS) {
        floatv log_probability = 0.0f, normal;
        for (int i = c; i < ACTION_SIZE * COLUMNS; i += COLUMNS) {
            const Gaussian drawn = draw_action(m, w, piece, outputs, i, &normal);
            w->noise[i] = drawn.noise;
            actions[i] = vector_tanh(drawn.mean + drawn.noise);
            log_probability -= 0.5f * normal * normal + drawn.log_std + HALF_LOG_TWO_PI
                             + vector_log(tanh_slope(drawn.mean + drawn.noise) + 1e-6f);
        }
        w->log_probabilities[c] = log_probability;
    }
    BARRIER();
}

BLOCK void gradients(Team team, global Memory *m, global Workspace *w, int phase, Piece piece) {
#if LEARNS_ENTROPY
    const float log_ent_coef = m->online[LOG_ENT_COEF_START], ent_coef = vector_exp(log_ent_coef).s0;
#else
    const float ent_coef = m->settings.ent_coef;
#endif

    // Both phases begin alike: the actor acts, and the critics judge it.
    const bool for_actor = phase == ACTOR_PHASE;
    const global floatv *observations = for_actor ? piece.chunk->observations : piece.chunk->next_observations;
    const global floatv *outputs = mlp_forward(team, ACTOR, m->online, observations, w->actor);
    global floatv *actions = begin_critic_input(team, w, observations);
    sample_actions(team, m, w, piece, outputs, actions);
    lowest_q(team, for_actor ? m->online : m->target, w, CRITICS, for_actor);

    if (!for_actor) {
        SHARE(team, c, COLUMNS) w->values[c] -= ent_coef * w->log_probabilities[c];
        BARRIER();
        critic_gradients(team, m, w, piece, 0.5f);
        return;
    }
    floatv loss = 0.0f, entropy = 0.0f, whole = 0.0f;
    SHARE(team, c, COLUMNS) {
        for (int i = c; i < ACTION_SIZE * COLUMNS; i += COLUMNS) {
            const floatv slope = tanh_slope(bounded_mean(m, outputs[i]) + w->noise[i]);
            const floatv unsquashed = slope * (2.0f * ent_coef * actions[i] / (slope + 1e-6f) - w->action_gradient[i]);
            action_backward(m, w, outputs, i, of_mean(piece, c, unsquashed), of_mean(piece, c, ent_coef));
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
    if (team.lane == 0) w->gradient[LOG_ENT_COEF_START] = slope + (piece.adds ? w->gradient[LOG_ENT_COEF_START] : 0.0f);
    tally(team, w, ENT_COEF_LOSS, log_ent_coef * excess);
#endif
    actor_gradients(team, m, w, piece);
}

BLOCK void stepped(Team team, global Memory *m, int phase, Counters at) {
    if (phase == CRITICS_PHASE && at.steps[phase] % (ulong)m->settings.target_update_interval == 0)
        polyak_update(team, m->target, m->online, own_part(team, parameters_of(phase)), m->settings.tau);
}
