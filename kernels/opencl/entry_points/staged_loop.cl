// The loop of fused_loop.cl for wide networks on a GPU, with a launch for each stage. Each of THREADS work-groups takes
// its chunks of the batch through the networks, and then steps its share of the parameters. binding.py launches the
// stages in turn.

enum { RUN_ENV_STAGES, SAMPLE_BATCH, LOSS_STAGE, SUM_GRADIENTS, OPTIMISER_STEP, UPDATE_COUNTERS };

kernel __attribute__((reqd_work_group_size(LANES, 1, 1)))
void run_stage(global Mailbox *mailbox, global Memory *m, global Transition *transitions, global void *index,
               uint4 selector) {
    local float partial[LANES];
    const WorkGroup group = {get_local_id(0), partial, get_group_id(0), get_num_groups(0)};
    const int stage = selector.x, command_index = selector.y, phase = selector.z, loss_stage = selector.w;
    const Command command = mailbox->commands[command_index];
    const bool is_pending = command_index < mailbox->command_count;
    Counters counters = mailbox->counters;
    ulong step = mailbox->step;
    int count = m->thread_barrier.count;
    const Context ctx = update_context(m, &counters, &mailbox->statistics, count, command.progress);
    const bool is_learning = is_pending && count && runs_phase(group, m, ctx, command, phase);
    const bool steps = stage >= OPTIMISER_STEP && is_learning
        && applies(m, command.stages & GRADIENTS, command.stages & APPLY);
    bool continues = true;
    BARRIER();

    if (stage == RUN_ENV_STAGES && is_pending)
        continues = run_env_stages(group, m, mailbox, transitions, index, &counters, &step, command);
    if (stage == SAMPLE_BATCH && is_pending)
        count = next_batch(group, m, transitions, index, &counters, command, &mailbox->statistics);
    if (stage == LOSS_STAGE && is_learning && command.stages & GRADIENTS)
        run_loss_stage(group, m, ctx, phase, loss_stage);
    if (stage == SUM_GRADIENTS && is_learning) {
        if (command.stages & GRADIENTS && group.id == 0) finish_loss(group, m, ctx, phase);
        if (command.stages & GRADIENTS) sum_gradients(group, m, phase);
        const float squared_norm = own_squared_norm(group, m, phase);
        if (group.lane == 0) m->workspaces[group.id].squared_norm = squared_norm;
    }
    if (stage == OPTIMISER_STEP && steps) optimiser_step(group, m, ctx, phase, total_squared_norm(m));
    if (stage == UPDATE_COUNTERS && is_pending && count) {
        count_phase(&counters, command, phase, steps);
        if (steps) stepped(group, m, ctx, phase);
        if (phase == PHASES - 1 && command.stages & SAMPLE) after_update(group, m, transitions, index, &counters);
    }

    BARRIER();
    if ((stage <= SAMPLE_BATCH || stage == UPDATE_COUNTERS) && group.lane == 0) {  // these stages have one work-group
        mailbox->counters = counters;
        mailbox->step = step;
        m->thread_barrier.count = count;
        if (!continues) mailbox->command_count = command_index + 1;
    }
}
