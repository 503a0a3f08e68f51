// PPO: the objectives of pytorch/ppo.py, for actor_critic.cl.

// It leaves the sample's approximate KL divergence in `diagnostics[0]`, and whether it was clipped in [1].
BLOCK Objective policy_objective(const global Memory *m, Piece piece, int c, floatv log_probability,
                                 floatv *diagnostics) {
    const float range = SCHEDULED(m, clip_range, piece.progress);
    const floatv advantage = piece.chunk->advantages[c];
    const floatv log_ratio = log_probability - piece.chunk->log_probabilities[c];
    const floatv ratio = vector_exp(log_ratio), clipped = clip(ratio, 1.0f - range, 1.0f + range);
    diagnostics[0] = ratio - 1.0f - log_ratio;
    diagnostics[1] = ratio != clipped ? (floatv)1.0f : 0.0f;
    const intv held = advantage * clipped < advantage * ratio;
    return (Objective){-advantage * (held ? clipped : ratio), held ? 0.0f : -advantage * ratio};
}

BLOCK Objective value_objective(const global Memory *m, Piece piece, int c, floatv value) {
    if (m->settings.clip_range_vf == 0.0f) return squared_error(value, piece.chunk->returns[c]);
    const float range = SCHEDULED(m, clip_range_vf, piece.progress);
    const floatv change = value - piece.chunk->values[c], allowed = clip(change, -range, range);
    const Objective objective = squared_error(piece.chunk->values[c] + allowed, piece.chunk->returns[c]);
    return (Objective){objective.loss, allowed == change ? objective.slope : 0.0f};
}

BLOCK void tally_policy(Team team, global Workspace *w, floatv loss, const floatv *diagnostics) {
    tally(team, w, POLICY_GRADIENT_LOSS, loss);
    tally(team, w, APPROX_KL, diagnostics[0]);
    tally(team, w, CLIP_FRACTION, diagnostics[1]);
}

#define ENDS_ROUND(m) (tallied(m, APPROX_KL) > 1.5f * (m)->settings.target_kl)
