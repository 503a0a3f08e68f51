// One phase of an update, in the pieces between which threads wait. The algorithm's files supply gradients and stepped.

// Leaves the batch's gradient in the threads' workspaces, to be summed.
BLOCK void find_gradients(Team team, global Memory *m, int phase, Counters at, int count, float progress) {
    global Workspace *w = &m->workspaces[team.thread];
    SHARE(team, i, STATISTICS + 1) w->tallies[i] = 0.0f;
    BARRIER();
    ulong key = draw_key(at.seed, STREAM_UPDATE, 2 * at.steps[0] + phase);
    if (PARTIAL & !SDE) key = skip_draws(key, (ulong)m->settings.part_first * ACTION_SIZE);
    KEEP_LOOP for (int chunk = team.thread; chunk < CHUNKS; chunk += THREADS) {
        const bool adds = CHUNKS > THREADS && chunk >= THREADS;
        if (PARTIAL && adds && chunk * CHUNK >= count) break;
        gradients(team, m, w, phase, (Piece){&m->batch[chunk], chunk * CHUNK, count, adds, key, progress});
    }
}

// Into the first thread's workspace, each thread summing its own part.
BLOCK void sum_gradients(Team team, global Memory *m, int phase, global Statistics *statistics) {
    const uint in_use = team.thread == 0 ? as_uint(m->workspaces[0].tallies[STATISTICS]) : 0;
    SHARE(team, i, STATISTICS) if (in_use >> i & 1) record(statistics, i, tallied(m, i));
    const Span own = own_part(team, parameters_of(phase));
    for (int thread = 1; thread < THREADS; thread++)
        SHARE_SPAN(team, i, own)
            AS_VECTORS(m->workspaces[0].gradient)[i] += AS_VECTORS(m->workspaces[thread].gradient)[i];
    BARRIER();
}

BLOCK float own_squares(Team team, const global Memory *m, int phase) {
    return sum_of_squares(team, m->workspaces[0].gradient, own_part(team, parameters_of(phase)));
}

// Once each thread has left its own in its workspace.
BLOCK float all_squares(const global Memory *m) {
    float squares = 0.0f;
    for (int thread = 0; thread < THREADS; thread++) squares += m->workspaces[thread].squares;
    return squares;
}

// `squares` is the whole gradient's. Returns the factor that clipped it.
BLOCK float take_step(Team team, global Memory *m, int phase, Counters *at, float squares, float progress,
                      global Statistics *statistics) {
    const Span own = own_part(team, parameters_of(phase));
    const global float *gradient = m->workspaces[0].gradient;
    if (team.thread == 0 && team.lane == 0) record(statistics, phase, sqrt(squares));

    const float scale = clip_scale(sqrt(squares), m->settings.max_grad_norm);
    const float rate = SCHEDULED(m, learning_rate, progress), epsilon = m->settings.epsilon;
    const ulong step = phase ? ++at->steps[1] : ++at->steps[0];
    if (RMS_PROP) rms_prop_step(team, m->online, m->second_moment, gradient, own, scale, rate, epsilon);
    else adam_step(team, m->online, m->first_moment, m->second_moment, gradient, own, scale, rate, epsilon, step);
    stepped(team, m, phase, *at);
    return scale;
}
