// DQN: the steps of pytorch/dqn.py, for the loop in off_policy.cl.

constant Dense Q_DENSE[] = {Q_LAYOUT};
#define Q_NETWORK ((Mlp){Q_LAYERS, Q_ACTIVATION, Q_DENSE})
#define ACTIONS Q_OUTPUTS

enum { TAU, MAX_GRAD_NORM };      // Memory.settings
enum { LOSS, Q_MEAN, GRAD_NORM };  // statistics

// dqn.py lists the same fields.
typedef struct {
    Batch batch;
    float settings[PAD(2)];
    float online[Q_PARAMETERS], target[Q_PARAMETERS];
    float first_moment[Q_PARAMETERS], second_moment[Q_PARAMETERS];
    float gradient[Q_PARAMETERS];
    floatv activations[Q_UNITS * COLUMNS];
    floatv deltas[Q_UNITS * COLUMNS];
    floatv turned[PAD(BATCH) * VECTORS(Q_WIDEST)];
    floatv targets[COLUMNS];
    float acting[Q_UNITS];
} Memory;

BLOCK void act(Team team, global Memory *m, const global float *observation, ulong key, float exploration,
               global float *action) {
    const global float *q = mlp_forward_one(team, Q_NETWORK, m->online, observation, m->acting);
    if (team.lane == 0) {
        int best = 0;
        for (int a = 1; a < ACTIONS; a++) best = q[a] > q[best] ? a : best;
        *action = draw_uniform(key, 0) < exploration ? draw_below(key, 1, ACTIONS) : best;
    }
}

BLOCK void gradients(Team team, global Memory *m, global float *statistics) {
    const global Batch *batch = &m->batch;

    // The deltas are free until the backward pass, so the target network's activations borrow them.
    const global floatv *next_q = mlp_forward(team, Q_NETWORK, m->target, batch->next_observations, m->deltas);
    const global floatv *chooser =
        DOUBLE_Q ? mlp_forward(team, Q_NETWORK, m->online, batch->next_observations, m->activations) : next_q;
    SHARE(team, c, COLUMNS) {
        floatv best = chooser[c], next_value = next_q[c];
        for (int a = 1; a < ACTIONS; a++) {
            const intv better = chooser[a * COLUMNS + c] > best;
            best = better ? chooser[a * COLUMNS + c] : best;
            next_value = better ? next_q[a * COLUMNS + c] : next_value;
        }
        m->targets[c] = batch->rewards[c] + batch->discounts[c] * next_value;
    }
    BARRIER();

    const global floatv *all_q = mlp_forward(team, Q_NETWORK, m->online, batch->observations, m->activations);
    global floatv *q_gradient = output_of(Q_NETWORK, m->deltas);
    floatv losses = 0.0f, values = 0.0f;
    SHARE(team, c, COLUMNS) {
        floatv q = 0.0f;
        for (int a = 0; a < ACTIONS; a++) q = batch->actions[c] == (float)a ? all_q[a * COLUMNS + c] : q;
        const floatv error = without_padding(q - m->targets[c], c, BATCH);
        const floatv slope = clip(error, -1.0f, 1.0f);  // of the Huber loss
        for (int a = 0; a < ACTIONS; a++)
            q_gradient[a * COLUMNS + c] = batch->actions[c] == (float)a ? slope / BATCH : 0.0f;
        losses += slope * (error - 0.5f * slope);
        values += without_padding(q, c, BATCH);
    }
    const float loss = team_sum(team, losses) / BATCH, q_mean = team_sum(team, values) / BATCH;
    if (team.lane == 0) statistics[LOSS] += loss, statistics[Q_MEAN] += q_mean;

    mlp_backward(team, Q_NETWORK, m->online, m->activations, m->deltas);
    mlp_gradient(team, Q_NETWORK, batch->observations, m->activations, m->deltas, m->turned, m->gradient);
}

BLOCK void apply(Team team, global Memory *m, float learning_rate, ulong step, global float *statistics) {
    const float norm = gradient_norm(team, m->gradient, Q_PARAMETERS);
    if (team.lane == 0) statistics[GRAD_NORM] += norm;
    adam_step(team, m->online, m->first_moment, m->second_moment, m->gradient, Q_PARAMETERS,
              clip_scale(norm, m->settings[MAX_GRAD_NORM]), learning_rate, 1e-8f, step);
}

BLOCK void update_target(Team team, global Memory *m) {
    polyak_update(team, m->target, m->online, Q_PARAMETERS, m->settings[TAU]);
}
