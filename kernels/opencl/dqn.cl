// DQN: the steps of pytorch/dqn.py, for the loop in loop.cl. The actor is the Q network.

BLOCK void choose(const global Memory *m, Turn turn) { *turn.action = best_option(turn, 0, OPTIONS); }

BLOCK bool is_due(const global Memory *m, int phase, Counters at) { return true; }

BLOCK void gradients(Team team, global Memory *m, global Workspace *w, int phase, Piece piece) {
    const global Chunk *batch = piece.chunk;

    const global floatv *next_q = mlp_forward(team, ACTOR, m->target, batch->next_observations, w->deltas);
    const global floatv *chooser =
        DOUBLE_Q ? mlp_forward(team, ACTOR, m->online, batch->next_observations, w->actor) : next_q;
    SHARE(team, c, COLUMNS) {
        floatv best = -INFINITY, next_value = next_q[c];
        for (int a = 0; a < OPTIONS; a++) {
            intv better = chooser[a * COLUMNS + c] > best;
            if (MASKED) better &= batch->next_observations[(MASKED * (FEATURES + a)) * COLUMNS + c] > 0.0f;
            best = better ? chooser[a * COLUMNS + c] : best;
            next_value = better ? next_q[a * COLUMNS + c] : next_value;
        }
        w->values[c] = batch->rewards[c] + batch->discounts[c] * next_value;
    }
    BARRIER();

    const global floatv *all_q = mlp_forward(team, ACTOR, m->online, batch->observations, w->actor);
    global floatv *q_gradient = output_of(ACTOR, w->deltas);
    floatv loss = 0.0f, q_mean = 0.0f;
    SHARE(team, c, COLUMNS) {
        floatv q = 0.0f;
        for (int a = 0; a < OPTIONS; a++) q = batch->actions[c] == (float)a ? all_q[a * COLUMNS + c] : q;
        const floatv error = q - w->values[c], slope = clip(error, -1.0f, 1.0f);  // of the Huber loss
        const floatv weighted = of_mean(piece, c, batch->weights[c] * slope);
        for (int a = 0; a < OPTIONS; a++) q_gradient[a * COLUMNS + c] = batch->actions[c] == (float)a ? weighted : 0.0f;
        errors_of(m, piece)[c] = error;
        loss += weighted * (error - 0.5f * slope);
        q_mean += of_mean(piece, c, q);
    }
    tally(team, w, LOSS, loss);
    tally(team, w, Q_MEAN, q_mean);

    mlp_backward(team, ACTOR, m->online, w->actor, w->deltas);
    pass_back(team, m, w, ACTOR, piece, false);
    mlp_gradient(team, ACTOR, batch->observations, w->actor, w->deltas, w->turned, piece.adds, w->gradient);
}

BLOCK void stepped(Team team, global Memory *m, int phase, Counters at) {}
