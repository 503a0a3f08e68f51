// PPO's objectives, for actor_critic.cl. agent.py has the same ones in torch.

// The clipped surrogate objective. Stores each sample's approximate KL divergence in diagnostics[0], and whether its
// ratio was clipped in diagnostics[1].
INLINE Objective policy_objective(const global Memory *m, LossContext ctx, int c, floatv log_probability,
                                  floatv *diagnostics) {
    const float range = SCHEDULED(m, clip_range, ctx.progress);
    const floatv advantage = ctx.chunk->advantages[c];
    const floatv log_ratio = log_probability - ctx.chunk->log_probabilities[c];
    const floatv ratio = vector_exp(log_ratio), clipped = clip(ratio, 1.0f - range, 1.0f + range);
    diagnostics[0] = ratio - 1.0f - log_ratio;
    diagnostics[1] = ratio != clipped ? (floatv)1.0f : 0.0f;
    const intv is_clipped = advantage * clipped < advantage * ratio;
    return (Objective){-advantage * (is_clipped ? clipped : ratio), is_clipped ? 0.0f : -advantage * ratio};
}

INLINE Objective value_objective(const global Memory *m, LossContext ctx, int c, floatv value) {
    if (m->settings.clip_range_vf == 0.0f) return squared_error(value, ctx.chunk->returns[c]);
    const float range = SCHEDULED(m, clip_range_vf, ctx.progress);
    const floatv change = value - ctx.chunk->values[c], clipped_change = clip(change, -range, range);
    const Objective objective = squared_error(ctx.chunk->values[c] + clipped_change, ctx.chunk->returns[c]);
    return (Objective){objective.loss, clipped_change == change ? objective.grad : 0.0f};
}

INLINE void add_policy_statistics(WorkGroup group, global Workspace *w, floatv loss, const floatv *diagnostics) {
    add_statistic(group, w, POLICY_GRADIENT_LOSS, loss);
    add_statistic(group, w, APPROX_KL, diagnostics[0]);
    add_statistic(group, w, CLIP_FRACTION, diagnostics[1]);
}

// The remaining minibatches of a rollout are skipped once the policy has moved too far.
#define STOPS_EARLY(m) (total_statistic(m, APPROX_KL) > 1.5f * (m)->settings.target_kl)
