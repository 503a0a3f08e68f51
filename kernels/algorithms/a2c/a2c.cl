// A2C's objectives, for actor_critic.cl. agent.py has the same ones in torch. A3C uses them too.

INLINE Objective policy_objective(const global Memory *m, LossContext ctx, int c, floatv log_probability,
                                  floatv *diagnostics) {
    return (Objective){-ctx.chunk->advantages[c] * log_probability, -ctx.chunk->advantages[c]};
}

INLINE Objective value_objective(const global Memory *m, LossContext ctx, int c, floatv value) {
    return squared_error(value, ctx.chunk->returns[c]);
}

INLINE void add_policy_statistics(WorkGroup group, global Workspace *w, floatv loss, const floatv *diagnostics) {
    add_statistic(group, w, POLICY_LOSS, loss);
}
