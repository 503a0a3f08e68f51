// The loop of loop.cl for wide networks on a GPU. THREADS work-groups each take their chunks of a batch through the
// tiled products, and then their share of the parameters. berths.py launches these stages in turn.

enum { FOLLOW, DRAW, FIND, SUM, TAKE_STEP, COUNT };

kernel __attribute__((reqd_work_group_size(LANES, 1, 1)))
void advance_a_stage(global Order *order, global Memory *m, global float *rows, global void *index, uint4 which) {
    local float partial[LANES];
    const Team team = {get_local_id(0), partial, get_group_id(0), get_num_groups(0)};
    const int stage = which.x, entry = which.y, phase = which.z;
    const Command command = order->tape[entry];
    const bool is_wanted = entry < order->commands;
    Counters at = order->counters;
    ulong step = order->step;
    int count = m->gate.count;
    const bool is_learning = is_wanted && count && takes_phase(m, command, phase, at);
    const bool applies = is_learning && command.stages & APPLY && !(stage > SUM && ends_round(m, command));
    bool goes_on = true;
    BARRIER();

    if (stage == FOLLOW && is_wanted) goes_on = follow(team, m, order, rows, index, &at, &step, command);
    if (stage == DRAW && is_wanted) count = next_batch(team, m, rows, index, &at, command, &order->statistics);
    if (stage == FIND && is_learning && command.stages & GRADIENTS)
        find_gradients(team, m, phase, at, count, command.progress);
    if (stage == SUM && is_learning) {
        if (command.stages & GRADIENTS) sum_gradients(team, m, phase, &order->statistics);
        const float squares = own_squares(team, m, phase);
        if (team.lane == 0) m->workspaces[team.thread].squares = squares;
    }
    if (stage == TAKE_STEP && applies)
        take_step(team, m, phase, &at, all_squares(m), command.progress, &order->statistics);
    if (stage == COUNT && is_wanted && count) {
        if (applies) at.steps[0] += !phase, at.steps[1] += phase;
        if (is_learning && ends_round(m, command)) at.taken = ROUND_IS_OVER;
        if (phase == PHASES - 1 && command.stages & SAMPLE) after_update(team, m, rows, index, &at);
    }

    BARRIER();
    if ((stage <= DRAW || stage == COUNT) && team.lane == 0) {  // these have one work-group
        order->counters = at, order->step = step, m->gate.count = count;
        if (!goes_on) order->commands = entry + 1;
    }
}
