// The fused loop. One launch follows a tape of commands. Each does whichever stages it names, in this sequence.

enum { RESET = 1, ACT = 2, STEP = 4, INSERT = 8, UPDATE_TARGET = 16, SAMPLE = 32, GRADIENTS = 64, APPLY = 128,
       SKIP_PHASE = 256 /* one bit for each */ };

typedef struct {
    uint stages, updates;
    float exploration, progress;
} Command;

// What the host writes before a launch and reads after it. agent.py has the same layout.
typedef struct {
    Counters counters;
    ulong step;
    uint commands;       // in: how many there are. Out: how many were done
    uint most_episodes;  // the tape stops once this many have ended
    Command tape[TAPE];
    uint episodes;
    Statistics statistics;
    float observations[ENVS * OBSERVATION_SIZE], actions[ENVS][ACTION_SIZE], transitions[ENVS * ROW_SIZE];
    float ended[EPISODE_LOG][2];  // return and length
} Order;

BLOCK void act(Team team, global Memory *m, global Order *order, ulong seed, ulong step, float exploration) {
    watch_observations(team, m, order->observations);
    KEEP_LOOP for (int env = 0; env < ENVS; env++) {
        const global float *observation = order->observations + env * OBSERVATION_SIZE;
        SHARE(team, i, FEATURES) m->input[i] = normal_observation(m, i, observation[i]);
        BARRIER();
        const global float *outputs = mlp_forward_one(team, ACTOR, m->online, m->input, m->acting);
        if (team.lane == 0) {
            const Turn turn = {outputs, observation + FEATURES, env, seed, step, order->actions[env]};
            choose(m, turn);
            if (!ON_POLICY) explore(m, turn, exploration);
        }
        BARRIER();
    }
}

#if NATIVE
enum { RETURN = 4, LENGTH };  // in a world, after the environment's own state

BLOCK void begin_episode(global Memory *m, global Order *order, int env, ulong seed, ulong step) {
    env_reset(absorb(draw_key(seed, STREAM_ENVIRONMENT, step), env), m->worlds[env]);
    m->worlds[env][RETURN] = m->worlds[env][LENGTH] = 0.0f;
    env_observe(m->worlds[env], order->observations + env * OBSERVATION_SIZE);
}

// Takes the order's actions, and leaves its transitions and next observations.
BLOCK void step_environments(Team team, global Memory *m, global Order *order, ulong seed, ulong step) {
    for (int env = 0; env < ENVS && team.lane == 0; env++) {
        global float *world = m->worlds[env], *row = order->transitions + env * ROW_SIZE;
        global float *observation = order->observations + env * OBSERVATION_SIZE;
        const float chosen = row[ROW_ACTION] = order->actions[env][0];
        const float action = OPTIONS ? chosen : ON_POLICY ? within(chosen, ACTION_LIMIT) : chosen * ACTION_LIMIT;
        for (int i = 0; i < FEATURES; i++) row[i] = observation[i];
        const bool terminated = env_step(world, action, &row[ROW_REWARD]);
        env_observe(world, observation);
        for (int i = 0; i < FEATURES; i++) row[ROW_NEXT + i] = observation[i];
        world[RETURN] += row[ROW_REWARD];
        const bool ended = (world[LENGTH] += 1.0f) >= m->settings.time_limit || terminated;
        row[ROW_DISCOUNT] = terminated ? 0.0f : m->settings.gamma;
        row[ROW_CONTINUES] = !ended;
        if (ended) {
            order->ended[order->episodes][0] = world[RETURN], order->ended[order->episodes++][1] = world[LENGTH];
            begin_episode(m, order, env, seed, step + ENVS);
        }
    }
    BARRIER();
}
#endif

#define ROUND_IS_OVER (1UL << 62)
#ifndef ENDS_ROUND
#define ENDS_ROUND(m) false
#endif

// Its size, which is zero once a round is over.
BLOCK int next_batch(Team team, global Memory *m, global float *rows, Index index, Counters *at, Command command,
                     global Statistics *statistics) {
    if (command.stages & SAMPLE) return sample(team, m, rows, index, at, command.progress, statistics);
    return PARTIAL ? (int)m->settings.part_count : BATCH;
}

BLOCK bool takes_phase(const global Memory *m, Command command, int phase, Counters at) {
    return !(command.stages & SKIP_PHASE << phase) && (!(command.stages & SAMPLE) || is_due(m, phase, at));
}

// Once the gradients are found.
BLOCK bool ends_round(const global Memory *m, Command command) {
    return command.stages & SAMPLE && command.stages & GRADIENTS && ENDS_ROUND(m);
}

BLOCK void learn(Team team, global Memory *m, global float *rows, Index index, Counters *at, Command command,
                 global Statistics *statistics) {
    KEEP_LOOP for (uint update = 0; update < command.updates; update++) {
        const int count = next_batch(team, m, rows, index, at, command, statistics);
        if (!count) break;
        KEEP_LOOP for (int phase = 0; phase < PHASES; phase++) {
            if (!takes_phase(m, command, phase, *at)) continue;
            bool applies = command.stages & APPLY;
            if (command.stages & GRADIENTS) {
                find_gradients(team, m, phase, *at, count, command.progress);
                wait_for_threads(&m->gate);
                if (ends_round(m, command)) applies = false, at->taken = ROUND_IS_OVER;
                sum_gradients(team, m, phase, statistics);
            }
            if (applies) {
                float squares = own_squares(team, m, phase);
#if THREADS > 1
                m->workspaces[team.thread].squares = squares;
                wait_for_threads(&m->gate);
                squares = all_squares(m);
#endif
                take_step(team, m, phase, at, squares, command.progress, statistics);
            }
            wait_for_threads(&m->gate);
        }
        if (command.stages & SAMPLE) after_update(team, m, rows, index, at);
    }
}

// All of a command but its updates. False once enough episodes have ended.
BLOCK bool follow(Team team, global Memory *m, global Order *order, global float *rows, Index index, Counters *at,
                  ulong *step, Command command) {
    bool goes_on = true;
    if (team.thread == 0) {
#if NATIVE
        if (command.stages & RESET) SHARE(team, env, ENVS) begin_episode(m, order, env, at->seed, *step);
        BARRIER();
#endif
        if (command.stages & ACT) act(team, m, order, at->seed, *step, command.exploration);
#if NATIVE
        if (command.stages & STEP) step_environments(team, m, order, at->seed, *step);
#endif
        if (command.stages & INSERT) {
            watch_rewards(team, m, order->transitions);
            insert(team, m, rows, index, *at, order->transitions);
        }
    }
    wait_for_threads(&m->gate);
    if (command.stages & STEP) *step += ENVS, goes_on = order->episodes < order->most_episodes;
    if (command.stages & INSERT) {
        at->position = at->position + ENVS < at->capacity ? at->position + ENVS : 0;
        at->filled += at->filled < at->capacity ? ENVS : 0;
        at->taken = 0;
    }
#if !ON_POLICY
    if (command.stages & UPDATE_TARGET)
        polyak_update(team, m->target, m->online, own_part(team, parameters_of(0)), m->settings.tau);
#endif
    wait_for_threads(&m->gate);
    return goes_on;
}

#if !STAGED
#define BYTES_ON(pointer, bytes) ((global void *)((global char *)(pointer) + (bytes)))

kernel __attribute__((reqd_work_group_size(LANES, 1, 1)))
void advance(global Order *SOLE order, global Memory *SOLE m, global float *SOLE rows, global void *SOLE index) {
#ifdef FLEET  // each work-group is an agent of its own
    const size_t agent = get_group_id(0);
    order += agent, m = BYTES_ON(m, agent * MEMORY_STRIDE);
    rows = BYTES_ON(rows, agent * ROWS_STRIDE), index = BYTES_ON(index, agent * INDEX_STRIDE);
#endif
    local float partial[LANES];
    const Team team = {LANES == 1 ? 0 : get_local_id(0), partial, THREADS == 1 ? 0 : get_group_id(0)};
    const uint commands = order->commands;
    Counters at = order->counters;
    ulong step = order->step;

    uint done = 0;
    for (bool goes_on = true; done < commands && goes_on; done++) {
        const Command command = order->tape[done];
        goes_on = follow(team, m, order, rows, index, &at, &step, command);
        learn(team, m, rows, index, &at, command, &order->statistics);
    }
    BARRIER();
    if (team.thread == 0 && team.lane == 0) order->counters = at, order->commands = done;
}
#endif
