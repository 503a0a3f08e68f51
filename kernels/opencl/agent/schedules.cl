// Keeps each setting that follows a schedule at its current value, as kernels/schedules.py computes it. All other code
// reads only m->settings, and so is the same for a constant and for every schedule.

enum { INTERPOLATE_LINEAR, INTERPOLATE_COSINE, INTERPOLATE_EXPONENTIAL, INTERPOLATE_STEP };

INLINE float interpolate(SchedulePoint start, SchedulePoint end, float progress) {
    const float fraction = (progress - start.progress) / (end.progress - start.progress);
    if (start.interpolation == INTERPOLATE_LINEAR) return start.value + (end.value - start.value) * fraction;
    if (start.interpolation == INTERPOLATE_COSINE) {
        const float sine = vector_sin((floatv)(M_PI_2_F * (1.0f - fraction))).s0;
        return end.value + (start.value - end.value) * sine * sine;
    }
    if (start.interpolation == INTERPOLATE_EXPONENTIAL)
        return start.value * vector_pow((floatv)(end.value / start.value), fraction).s0;
    return start.value;
}

INLINE float schedule_at(const global Schedule *schedule, float progress) {
    const int last = (int)schedule->point_count - 1;
    int passed = 0;
    NO_UNROLL while (passed < last && progress >= schedule->points[passed + 1].progress) passed++;
    if (passed == last) return schedule->points[last].value;
    return interpolate(schedule->points[passed], schedule->points[passed + 1], progress);
}

// One work-group calls this before a round of updates. The others must then wait for it.
INLINE void follow_schedules(WorkGroup group, global Memory *m, float progress) {
    NO_UNROLL for (int i = 0; group.lane == 0 && i < MAX_SCHEDULES && m->schedules[i].point_count != 0.0f; i++)
        ((global float *)&m->settings)[(int)m->schedules[i].setting] = schedule_at(&m->schedules[i], progress);
    BARRIER();
}
