// From an actor's outputs to one environment's action, with the draws of acting.py. One lane does these.

typedef struct {
    const global float *outputs;
    const global float *mask;  // [OPTIONS], if MASKED
    int env;
    ulong seed, step;
    global float *action;
} Turn;

#if OPTIONS
constant int CHOICES[] = {OPTIONS_OF_EACH};

BLOCK bool is_allowed(Turn turn, int option) { return !MASKED || turn.mask[option] > 0.0f; }

BLOCK int best_option(Turn turn, int first, int options) {
    int best = -1;
    for (int i = first; i < first + options; i++)
        if (is_allowed(turn, i) && (best < 0 || turn.outputs[i] > turn.outputs[best])) best = i;
    return best - first;
}

BLOCK float option_weight(Turn turn, int option, bool evenly, float top) {
    return !is_allowed(turn, option) ? 0.0f : evenly ? 1.0f : vector_exp(turn.outputs[option] - top).s0;
}

// By the softmax of the outputs, or `evenly`, among the options that are allowed.
BLOCK void draw_choices(Turn turn, bool evenly, ulong key, int first_draw) {
    for (int choice = 0, first = 0; choice < ACTION_SIZE; first += CHOICES[choice++]) {
        int chosen = best_option(turn, first, CHOICES[choice]);
        const float top = turn.outputs[first + chosen];
        float total = 0.0f, running = 0.0f;
        for (int i = 0; i < CHOICES[choice]; i++) total += option_weight(turn, first + i, evenly, top);
        const float mark = total * draw_uniform(key, first_draw + choice);
        for (int i = 0; i < CHOICES[choice] && running <= mark; i++)
            if ((running += option_weight(turn, first + i, evenly, top)) > mark) chosen = i;
        turn.action[choice] = chosen;
    }
}
#endif

BLOCK float policy_normal(Turn turn, int dimension) {
    return draw_normal(draw_key(turn.seed, STREAM_POLICY, turn.step), turn.env * ACTION_SIZE + dimension);
}

// With that chance the action gives way to a uniform one. Then any noise is added.
BLOCK void explore(global Memory *m, Turn turn, float chance) {
    const ulong key = draw_key(turn.seed, STREAM_EXPLORATION, turn.step);
    const int first_draw = turn.env * (1 + ACTION_SIZE);
    if (draw_uniform(key, first_draw) < chance) {
#if OPTIONS
        draw_choices(turn, true, key, first_draw + 1);
#else
        for (int i = 0; i < ACTION_SIZE; i++) turn.action[i] = 2.0f * draw_uniform(key, first_draw + 1 + i) - 1.0f;
#endif
    }
#if !OPTIONS && !ON_POLICY
    for (int i = 0; i < ACTION_SIZE && m->settings.noise_scale > 0.0f; i++) {
        const ulong noise_key = draw_key(turn.seed, STREAM_ACTION_NOISE, turn.step);
        const float normal = draw_normal(noise_key, turn.env * ACTION_SIZE + i);
        global float *noise = &m->action_noise[turn.env][i];
        *noise = m->settings.noise_kept * *noise + m->settings.noise_scale * normal;
        turn.action[i] = within(turn.action[i] + *noise, 1.0f);
    }
#endif
}
