// The loss that PPO, A2C and A3C share, as in pytorch/on_policy.py. The algorithm's file, before this, has its objectives.

BLOCK bool is_due(const global Memory *m, int phase, Counters at) { return true; }

BLOCK void actor_loss(Team team, global Memory *m, global Workspace *w, Piece piece) {
    global floatv *outputs = output_of(ACTOR, w->actor);
    floatv loss = 0.0f, entropy = 0.0f, std = 0.0f, diagnostics[2] = {0.0f, 0.0f};
#if SDE
    find_variances(team, m, w, 0);
#endif
    SHARE(team, c, COLUMNS) {
        const Likelihood taken = likelihood(m, w, piece.chunk, outputs, c);
        floatv own[2] = {0.0f, 0.0f};
        const Objective objective = policy_objective(m, piece, c, taken.log_probability, own);
        const Likelihood slope = {of_mean(piece, c, objective.slope), of_mean(piece, c, -m->settings.ent_coef)};
        likelihood_backward(m, w, piece.chunk, outputs, c, slope, output_of(ACTOR, w->deltas));
        loss += of_mean(piece, c, objective.loss);
        entropy += of_mean(piece, c, taken.entropy);
        std += of_mean(piece, c, taken.std);
        diagnostics[0] += of_mean(piece, c, own[0]), diagnostics[1] += of_mean(piece, c, own[1]);
    }
    tally_policy(team, w, loss, diagnostics);
    tally(team, w, ENTROPY_LOSS, -entropy);
    tally(team, w, LOSS, loss - m->settings.ent_coef * entropy);
    if (!OPTIONS) tally(team, w, STD, std);
#if SDE
    log_std_gradient(team, w, piece.adds);
#elif !OPTIONS
    bias_gradient(team, w->noise, ACTION_SIZE, piece.adds, w->gradient + LOG_STD_START);
#endif
}

BLOCK void critic_loss(Team team, global Memory *m, global Workspace *w, Piece piece) {
    floatv loss = 0.0f;
    SHARE(team, c, COLUMNS) {
        const Objective objective = value_objective(m, piece, c, output_of(CRITIC(0), w->actor)[c]);
        output_of(CRITIC(0), w->deltas)[c] = of_mean(piece, c, m->settings.vf_coef * objective.slope);
        loss += of_mean(piece, c, objective.loss);
    }
    tally(team, w, VALUE_LOSS, loss);
    tally(team, w, LOSS, m->settings.vf_coef * loss);
}

// The two networks share nothing, so they take turns in one place.
BLOCK void gradients(Team team, global Memory *m, global Workspace *w, int phase, Piece piece) {
    KEEP_LOOP for (int for_critic = 0; for_critic < 2; for_critic++) {
        const Mlp net = for_critic ? CRITIC(0) : ACTOR;
        mlp_forward(team, net, WEIGHTS(m), piece.chunk->observations, w->actor);
        if (for_critic) critic_loss(team, m, w, piece);
        else actor_loss(team, m, w, piece);
        mlp_backward(team, net, WEIGHTS(m), w->actor, w->deltas);
        pass_back(team, m, w, net, piece, for_critic);
        mlp_gradient(team, net, piece.chunk->observations, w->actor, w->deltas, w->turned, piece.adds, w->gradient);
    }
}

BLOCK void stepped(Team team, global Memory *m, int phase, Counters at) {}
