// The fused loop. One launch runs a list of commands. Each command runs the stages that it names, in this order.

enum { RESET = 1, ACT = 2, STEP = 4, INSERT = 8, UPDATE_TARGET = 16, SAMPLE = 32, GRADIENTS = 64, APPLY = 128,
       SKIP_PHASE = 256 /* one bit for each phase */ };

typedef struct {
    uint stages, updates;
    float exploration, progress;
} Command;

// The host writes the mailbox before a launch and reads it afterwards. fused_agent.py has the same layout.
typedef struct {
    Counters counters;
    ulong step;
    uint command_count;  // in: how many commands there are. Out: how many were run
    uint max_episodes;   // the launch ends once this many episodes have ended
    Command commands[MAX_COMMANDS];
    uint episodes;
    Statistics statistics;
    Observation observations[ENVS];
    float actions[ENVS * ACTION_SIZE];
    Transition transitions[ENVS];
    float episode_log[EPISODE_LOG][2];  // the return and length of each episode that ended
} Mailbox;

#if COMPILED_ENV
enum { RETURN = 4, LENGTH };  // indices in an env_state, after the environment's own variables

INLINE void begin_episode(global Memory *m, global Mailbox *mailbox, int env, ulong seed, ulong step) {
    env_reset(fold_in(random_key(seed, STREAM_ENVIRONMENT, step), env), m->env_states[env]);
    m->env_states[env][RETURN] = m->env_states[env][LENGTH] = 0.0f;
    env_observe(m->env_states[env], mailbox->observations[env].features);
}

// Steps each compiled environment with the mailbox's action, and stores its transition and next observation there.
INLINE void step_environments(WorkGroup group, global Memory *m, global Mailbox *mailbox, ulong seed, ulong step) {
    for (int env = 0; env < ENVS && group.lane == 0; env++) {
        global float *env_state = m->env_states[env], *observation = mailbox->observations[env].features;
        global Transition *transition = &mailbox->transitions[env];
        const float chosen = mailbox->actions[env * ACTION_SIZE];
        transition->actions[0] = chosen;
        const float action =
            OPTIONS ? chosen : ON_POLICY ? clip_symmetric(chosen, ACTION_LIMIT) : chosen * ACTION_LIMIT;
        for (int i = 0; i < FEATURES; i++) transition->observations[i] = observation[i];
        const bool terminated = env_step(env_state, action, &transition->rewards);
        env_observe(env_state, observation);
        for (int i = 0; i < FEATURES; i++) transition->next_observations[i] = observation[i];
        env_state[RETURN] += transition->rewards;
        env_state[LENGTH] += 1.0f;
        const bool ended = env_state[LENGTH] >= m->settings.time_limit || terminated;
        transition->discounts = terminated ? 0.0f : m->settings.gamma;
        transition->continues = !ended;
        if (ended) {
            mailbox->episode_log[mailbox->episodes][0] = env_state[RETURN];
            mailbox->episode_log[mailbox->episodes++][1] = env_state[LENGTH];
            begin_episode(m, mailbox, env, seed, step + ENVS);
        }
    }
    BARRIER();
}
#endif

#define ROUND_IS_OVER (1UL << 62)

// Returns the batch's size, which is zero once a rollout's epochs are done.
INLINE int next_batch(WorkGroup group, global Memory *m, global Transition *transitions, ReplayIndex index,
                      Counters *counters, Command command, global Statistics *statistics) {
    if (command.stages & SAMPLE) return sample(group, m, transitions, index, counters, command.progress, statistics);
    return PARTIAL_BATCHES ? (int)m->settings.slice_size : BATCH;
}

INLINE bool runs_phase(WorkGroup group, global Memory *m, Context ctx, Command command, int phase) {
    return !(command.stages & SKIP_PHASE << phase)
        && (!(command.stages & GRADIENTS) || phase_is_due(group, m, ctx, phase));
}

// An on-policy agent's updates on a rollout end when its first loss is None.
INLINE void count_phase(Counters *counters, Command command, int phase, bool has_stepped) {
    counters->steps[phase] += has_stepped;
    if (ON_POLICY && phase == 0 && !has_stepped && command.stages & SAMPLE && command.stages & APPLY)
        counters->minibatches_taken = ROUND_IS_OVER;
}

INLINE void learn(WorkGroup group, global Memory *m, global Transition *transitions, ReplayIndex index,
                  Counters *counters, Command command, global Statistics *statistics) {
    NO_UNROLL for (uint update = 0; update < command.updates; update++) {
        const int count = next_batch(group, m, transitions, index, counters, command, statistics);
        if (!count) break;
        const Context ctx = update_context(m, counters, statistics, count, command.progress);
        NO_UNROLL for (int phase = 0; phase < PHASES; phase++) {
            const bool has_stepped = runs_phase(group, m, ctx, command, phase)
                && run_phase(group, m, ctx, phase, command.stages & GRADIENTS, command.stages & APPLY);
            count_phase(counters, command, phase, has_stepped);
            if (has_stepped && group.id == 0) stepped(group, m, ctx, phase);
            wait_for_threads(&m->thread_barrier);
        }
        if (command.stages & SAMPLE) after_update(group, m, transitions, index, counters);
    }
}

// Runs the stages of a command that come before its updates. Returns false once enough episodes have ended.
INLINE bool run_env_stages(WorkGroup group, global Memory *m, global Mailbox *mailbox, global Transition *transitions,
                           ReplayIndex index, Counters *counters, ulong *step, Command command) {
    bool continues = true;
    if (group.id == 0) {
#if COMPILED_ENV
        if (command.stages & RESET)
            PARALLEL_FOR(group, env, ENVS) begin_episode(m, mailbox, env, counters->seed, *step);
        BARRIER();
#endif
        if (command.stages & ACT)
            act(group, m, counters, *step, command.exploration, mailbox->observations, mailbox->actions);
#if COMPILED_ENV
        if (command.stages & STEP) step_environments(group, m, mailbox, counters->seed, *step);
#endif
        if (command.stages & INSERT) {
            update_return_moments(group, m, mailbox->transitions);
            insert(group, m, transitions, index, *counters, mailbox->transitions);
        }
        if (command.stages & UPDATE_TARGET)
            update_target(group, m, update_context(m, counters, &mailbox->statistics, BATCH, command.progress));
        if (command.updates) follow_schedules(group, m, command.progress);
    }
    wait_for_threads(&m->thread_barrier);
    if (command.stages & STEP) {
        *step += ENVS;
        continues = mailbox->episodes < mailbox->max_episodes;
    }
    if (command.stages & INSERT) {
        counters->position = counters->position + ENVS < counters->capacity ? counters->position + ENVS : 0;
        counters->filled += counters->filled < counters->capacity ? ENVS : 0;
        counters->minibatches_taken = 0;
    }
    wait_for_threads(&m->thread_barrier);
    return continues;
}

#if !STAGED
#define OFFSET_BY(pointer, bytes) ((global void *)((global char *)(pointer) + (bytes)))

kernel __attribute__((reqd_work_group_size(LANES, 1, 1)))
void fused_loop(global Mailbox *RESTRICT mailbox, global Memory *RESTRICT m, global Transition *RESTRICT transitions,
                global void *RESTRICT index) {
#ifdef BATCHED  // each work-group trains a run of its own
    const size_t run = get_group_id(0);
    mailbox += run;
    m = OFFSET_BY(m, run * MEMORY_STRIDE);
    transitions = OFFSET_BY(transitions, run * TRANSITIONS_STRIDE);
    index = OFFSET_BY(index, run * INDEX_STRIDE);
#endif
    local float partial[LANES];
    const WorkGroup group = {LANES == 1 ? 0 : get_local_id(0), partial, THREADS == 1 ? 0 : get_group_id(0)};
    const uint command_count = mailbox->command_count;
    Counters counters = mailbox->counters;
    ulong step = mailbox->step;

    uint done = 0;
    for (bool continues = true; done < command_count && continues; done++) {
        const Command command = mailbox->commands[done];
        continues = run_env_stages(group, m, mailbox, transitions, index, &counters, &step, command);
        learn(group, m, transitions, index, &counters, command, &mailbox->statistics);
    }
    BARRIER();
    if (group.id == 0 && group.lane == 0) {
        mailbox->counters = counters;
        mailbox->command_count = done;
    }
}
#endif
