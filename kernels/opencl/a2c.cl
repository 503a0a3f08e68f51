// A2C: the objectives of pytorch/a2c.py, for actor_critic.cl.

BLOCK Objective policy_objective(const global Memory *m, Piece piece, int c, floatv log_probability,
                                 floatv *diagnostics) {
    return (Objective){-piece.chunk->advantages[c] * log_probability, -piece.chunk->advantages[c]};
}

BLOCK Objective value_objective(const global Memory *m, Piece piece, int c, floatv value) {
    return squared_error(value, piece.chunk->returns[c]);
}

BLOCK void tally_policy(Team team, global Workspace *w, floatv loss, const floatv *diagnostics) {
    tally(team, w, POLICY_LOSS, loss);
}
