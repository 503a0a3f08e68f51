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
    float observations[ENVS * OBSERVATION_SIZE], actions[ENVS][ACTION_SIZE], transitions[ENVS * TRANSITION_SIZE];
    float episode_log[EPISODE_LOG][2];  // the return and length of each episode that ended
} Mailbox;

INLINE void act(WorkGroup group, global Memory *m, global Mailbox *mailbox, ulong seed, ulong step, float exploration) {
    update_observation_moments(group, m, mailbox->observations);
    NO_UNROLL for (int env = 0; env < ENVS; env++) {
        const global float *observation = mailbox->observations + env * OBSERVATION_SIZE;
        PARALLEL_FOR(group, i, FEATURES) m->input[i] = normalise_observation(m, i, observation[i]);
        BARRIER();
        const global float *outputs = mlp_forward_one(group, ACTOR, m->online, m->input, m->acting_activations);
        if (group.lane == 0) {
            const ActionRequest request = {outputs, observation + FEATURES, env, seed, step, mailbox->actions[env]};
            select_action(m, request);
            if (!ON_POLICY) explore(m, request, exploration);
        }
        BARRIER();
    }
}

#if COMPILED_ENV
enum { RETURN = 4, LENGTH };  // indices in an env_state, after the environment's own variables

INLINE void begin_episode(global Memory *m, global Mailbox *mailbox, int env, ulong seed, ulong step) {
    env_reset(fold_in(random_key(seed, STREAM_ENVIRONMENT, step), env), m->env_states[env]);
    m->env_states[env][RETURN] = m->env_states[env][LENGTH] = 0.0f;
    env_observe(m->env_states[env], mailbox->observations + env * OBSERVATION_SIZE);
}

// Steps each compiled environment with the mailbox's action, and stores its transition and next observation there.
INLINE void step_environments(WorkGroup group, global Memory *m, global Mailbox *mailbox, ulong seed, ulong step) {
    for (int env = 0; env < ENVS && group.lane == 0; env++) {
        global float *env_state = m->env_states[env], *transition = mailbox->transitions + env * TRANSITION_SIZE;
        global float *observation = mailbox->observations + env * OBSERVATION_SIZE;
        const float chosen = mailbox->actions[env][0];
        transition[ACTION_OFFSET] = chosen;
        const float action =
            OPTIONS ? chosen : ON_POLICY ? clip_symmetric(chosen, ACTION_LIMIT) : chosen * ACTION_LIMIT;
        for (int i = 0; i < FEATURES; i++) transition[i] = observation[i];
        const bool terminated = env_step(env_state, action, &transition[REWARD_OFFSET]);
        env_observe(env_state, observation);
        for (int i = 0; i < FEATURES; i++) transition[NEXT_OFFSET + i] = observation[i];
        env_state[RETURN] += transition[REWARD_OFFSET];
        env_state[LENGTH] += 1.0f;
        const bool ended = env_state[LENGTH] >= m->settings.time_limit || terminated;
        transition[DISCOUNT_OFFSET] = terminated ? 0.0f : m->settings.gamma;
        transition[CONTINUES_OFFSET] = !ended;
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
#ifndef STOPS_EARLY
#define STOPS_EARLY(m) false
#endif

// Returns the batch's size, which is zero once a rollout's epochs are done.
INLINE int next_batch(WorkGroup group, global Memory *m, global float *transitions, ReplayIndex index,
                      Counters *counters, Command command, global Statistics *statistics) {
    if (command.stages & SAMPLE) return sample(group, m, transitions, index, counters, command.progress, statistics);
    return PARTIAL_BATCHES ? (int)m->settings.slice_size : BATCH;
}

INLINE bool runs_phase(const global Memory *m, Command command, int phase, Counters counters) {
    return !(command.stages & SKIP_PHASE << phase)
        && (!(command.stages & SAMPLE) || phase_is_due(m, phase, counters));
}

// Whether the rollout's updates stop here. The gradients must have been computed.
INLINE bool stops_early(const global Memory *m, Command command) {
    return command.stages & SAMPLE && command.stages & GRADIENTS && STOPS_EARLY(m);
}

INLINE void learn(WorkGroup group, global Memory *m, global float *transitions, ReplayIndex index, Counters *counters,
                  Command command, global Statistics *statistics) {
    NO_UNROLL for (uint update = 0; update < command.updates; update++) {
        const int count = next_batch(group, m, transitions, index, counters, command, statistics);
        if (!count) break;
        NO_UNROLL for (int phase = 0; phase < PHASES; phase++) {
            if (!runs_phase(m, command, phase, *counters)) continue;
            bool applies = command.stages & APPLY;
            if (command.stages & GRADIENTS) {
                compute_gradients(group, m, phase, *counters, count, command.progress);
                wait_for_threads(&m->thread_barrier);
                if (stops_early(m, command)) {
                    applies = false;
                    counters->minibatches_taken = ROUND_IS_OVER;
                }
                sum_gradients(group, m, phase, statistics);
            }
            if (applies) {
                float squared_norm = own_squared_norm(group, m, phase);
#if THREADS > 1
                m->workspaces[group.id].squared_norm = squared_norm;
                wait_for_threads(&m->thread_barrier);
                squared_norm = total_squared_norm(m);
#endif
                optimiser_step(group, m, phase, counters, squared_norm, command.progress, statistics);
            }
            wait_for_threads(&m->thread_barrier);
        }
        if (command.stages & SAMPLE) after_update(group, m, transitions, index, counters);
    }
}

// Runs the stages of a command that come before its updates. Returns false once enough episodes have ended.
INLINE bool run_env_stages(WorkGroup group, global Memory *m, global Mailbox *mailbox, global float *transitions,
                           ReplayIndex index, Counters *counters, ulong *step, Command command) {
    bool continues = true;
    if (group.id == 0) {
#if COMPILED_ENV
        if (command.stages & RESET)
            PARALLEL_FOR(group, env, ENVS) begin_episode(m, mailbox, env, counters->seed, *step);
        BARRIER();
#endif
        if (command.stages & ACT) act(group, m, mailbox, counters->seed, *step, command.exploration);
#if COMPILED_ENV
        if (command.stages & STEP) step_environments(group, m, mailbox, counters->seed, *step);
#endif
        if (command.stages & INSERT) {
            update_return_moments(group, m, mailbox->transitions);
            insert(group, m, transitions, index, *counters, mailbox->transitions);
        }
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
#if !ON_POLICY
    if (command.stages & UPDATE_TARGET)
        polyak_update(group, m->target, m->online, own_span(group, parameters_of(0)), m->settings.tau);
#endif
    wait_for_threads(&m->thread_barrier);
    return continues;
}

#if !STAGED
#define OFFSET_BY(pointer, bytes) ((global void *)((global char *)(pointer) + (bytes)))

kernel __attribute__((reqd_work_group_size(LANES, 1, 1)))
void fused_loop(global Mailbox *RESTRICT mailbox, global Memory *RESTRICT m, global float *RESTRICT transitions,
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
