// The Q networks of continuous actions, which TD3 and SAC share, as in pytorch/critics.py.

enum { CRITICS_PHASE, ACTOR_PHASE };

// Starts the critics' input with these observations, and returns where its actions go.
BLOCK global floatv *begin_critic_input(Team team, global Workspace *w, const global floatv *observations) {
    SHARE(team, i, FEATURES * COLUMNS) w->critic_input[i] = observations[i];
    BARRIER();
    return w->critic_input + FEATURES * COLUMNS;
}

// The lowest Q of w->critic_input among the first `critics`, into w->values. If `with_gradient`, that Q's gradient
// for the action goes into w->action_gradient.
BLOCK void lowest_q(Team team, const global float *parameters, global Workspace *w, int critics, bool with_gradient) {
    KEEP_LOOP for (int number = 0; number < critics; number++) {
        const global floatv *q = mlp_forward(team, CRITIC(number), parameters, w->critic_input, w->critic);
        if (with_gradient) {
            SHARE(team, c, COLUMNS) output_of(CRITIC(number), w->deltas)[c] = 1.0f;
            BARRIER();
            mlp_backward(team, CRITIC(number), parameters, w->critic, w->deltas);
            mlp_input_gradient(team, CRITIC(number), parameters, w->deltas, FEATURES, ACTION_SIZE, w->candidate);
        }
        SHARE(team, c, COLUMNS) {
            const intv stays = number ? w->values[c] <= q[c] : 0;
            w->values[c] = stays ? w->values[c] : q[c];
            for (int i = c; with_gradient && i < ACTION_SIZE * COLUMNS; i += COLUMNS)
                w->action_gradient[i] = stays ? w->action_gradient[i] : w->candidate[i];
        }
        BARRIER();
    }
}

// Of `scale` times each critic's squared error, with the next observation's value in w->values.
BLOCK void critic_gradients(Team team, global Memory *m, global Workspace *w, Piece piece, float scale) {
    const global Chunk *batch = piece.chunk;
    const global floatv *inputs = (const global floatv *)batch;  // its observations and actions
    floatv loss = 0.0f, q_mean = 0.0f;
    KEEP_LOOP for (int number = 0; number < CRITICS; number++) {
        const Mlp critic = CRITIC(number);
        const global floatv *q = mlp_forward(team, critic, m->online, inputs, w->critic);
        SHARE(team, c, COLUMNS) {
            const floatv error = q[c] - (batch->rewards[c] + batch->discounts[c] * w->values[c]);
            const floatv weighted = of_mean(piece, c, scale * batch->weights[c] * error);
            output_of(critic, w->deltas)[c] = 2.0f * weighted;
            errors_of(m, piece)[c] = (number ? errors_of(m, piece)[c] : 0.0f) + fabs(error) / CRITICS;
            loss += weighted * error;
            q_mean += of_mean(piece, c, q[c] / CRITICS);
        }
        BARRIER();
        mlp_backward(team, critic, m->online, w->critic, w->deltas);
        mlp_gradient(team, critic, inputs, w->critic, w->deltas, w->turned, piece.adds, w->gradient);
    }
    tally(team, w, CRITIC_LOSS, loss);
    tally(team, w, Q_MEAN, q_mean);
}

// From the gradient at output_of(ACTOR, w->deltas).
BLOCK void actor_gradients(Team team, global Memory *m, global Workspace *w, Piece piece) {
#if SDE
    log_std_gradient(team, w, piece.adds);
    backward_with_noise(team, m, w);
#else
    mlp_backward(team, ACTOR, m->online, w->actor, w->deltas);
#endif
    mlp_gradient(team, ACTOR, piece.chunk->observations, w->actor, w->deltas, w->turned, piece.adds, w->gradient);
}
