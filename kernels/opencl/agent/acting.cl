// Turns an actor's outputs into one environment's action, with the same random numbers as kernels/acting.py. One lane
// runs these functions.

typedef struct {
    const global float *outputs;  // the actor's last layer
    const global float *mask;     // [OPTIONS], if MASKED
    int env;
    ulong seed, step;
    global float *action;  // [ACTION_SIZE], the result
} ActionRequest;

#if OPTIONS
constant int CHOICES[] = {OPTION_COUNTS};

INLINE bool is_allowed(ActionRequest request, int option) { return !MASKED || request.mask[option] > 0.0f; }

INLINE int best_option(ActionRequest request, int first, int options) {
    int best = -1;
    for (int i = first; i < first + options; i++)
        if (is_allowed(request, i) && (best < 0 || request.outputs[i] > request.outputs[best])) best = i;
    return best - first;
}

INLINE float option_weight(ActionRequest request, int option, bool uniformly, float max_logit) {
    return !is_allowed(request, option) ? 0.0f : uniformly ? 1.0f : vector_exp(request.outputs[option] - max_logit).s0;
}

// Samples each choice among its allowed options: uniformly, or from the softmax of the outputs.
INLINE void sample_choices(ActionRequest request, bool uniformly, ulong key, int first_index) {
    for (int choice = 0, first = 0; choice < ACTION_SIZE; first += CHOICES[choice++]) {
        int chosen = best_option(request, first, CHOICES[choice]);
        const float max_logit = request.outputs[first + chosen];
        float total = 0.0f, cumulative = 0.0f;
        for (int i = 0; i < CHOICES[choice]; i++) total += option_weight(request, first + i, uniformly, max_logit);
        const float threshold = total * random_uniform(key, first_index + choice);
        for (int i = 0; i < CHOICES[choice] && cumulative <= threshold; i++) {
            cumulative += option_weight(request, first + i, uniformly, max_logit);
            if (cumulative > threshold) chosen = i;
        }
        request.action[choice] = chosen;
    }
}
#endif

INLINE float policy_normal(ActionRequest request, int dimension) {
    return random_normal(random_key(request.seed, STREAM_POLICY, request.step), request.env * ACTION_SIZE + dimension);
}

// Replaces the action by a uniform one with probability `epsilon`, and then adds any action noise.
INLINE void explore(global Memory *m, ActionRequest request, float epsilon) {
    const ulong key = random_key(request.seed, STREAM_EXPLORATION, request.step);
    const int first_index = request.env * (1 + ACTION_SIZE);
    if (random_uniform(key, first_index) < epsilon) {
#if OPTIONS
        sample_choices(request, true, key, first_index + 1);
#else
        for (int i = 0; i < ACTION_SIZE; i++)
            request.action[i] = 2.0f * random_uniform(key, first_index + 1 + i) - 1.0f;
#endif
    }
#if !OPTIONS && !ON_POLICY
    for (int i = 0; i < ACTION_SIZE && m->settings.noise_scale > 0.0f; i++) {
        const ulong noise_key = random_key(request.seed, STREAM_ACTION_NOISE, request.step);
        const float normal = random_normal(noise_key, request.env * ACTION_SIZE + i);
        global float *noise = &m->action_noise[request.env][i];
        *noise = m->settings.noise_decay * *noise + m->settings.noise_scale * normal;
        request.action[i] = clip_symmetric(request.action[i] + *noise, 1.0f);
    }
#endif
}
