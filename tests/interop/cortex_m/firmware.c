/* Acts on each observation in observations.bin, and writes actions.bin. The files are QEMU's, through semihosting. */
#include <stdint.h>

#include "policy.h"

enum { OPEN = 0x01, WRITE = 0x05, READ = 0x06, EXIT = 0x18 };
enum { READ_BINARY = 1, WRITE_BINARY = 5, FINISHED = 0x20026, FAULTED = 0x20023 };

extern uint32_t stored_data[], data_start[], data_end[], bss_end[], stack_top[];

static uintptr_t semihost(uintptr_t operation, uintptr_t argument) {
    register uintptr_t r0 __asm__("r0") = operation;
    register uintptr_t r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

static uintptr_t call(uintptr_t operation, uintptr_t first, uintptr_t second, uintptr_t third) {
    uintptr_t arguments[] = {first, second, third};
    return semihost(operation, (uintptr_t)arguments);
}

/* It is a function of its own, so that no float is used before the unit is switched on. */
__attribute__((noinline)) static void act_on_all(void) {
    float observation[TRIGA_OBSERVATION_SIZE] = {0}, action[TRIGA_ACTION_SIZE];
    uintptr_t observations = call(OPEN, (uintptr_t) "observations.bin", READ_BINARY, sizeof "observations.bin" - 1);
    uintptr_t actions = call(OPEN, (uintptr_t) "actions.bin", WRITE_BINARY, sizeof "actions.bin" - 1);
    while (call(READ, observations, (uintptr_t)observation, sizeof observation) == 0) {
        triga_act(observation, action);
        call(WRITE, actions, (uintptr_t)action, sizeof action);
    }
}

static void reset(void) {
    for (volatile uint32_t *word = data_start; word < bss_end; word++)
        *word = word < data_end ? stored_data[word - data_start] : 0;
#ifdef __ARM_FP
    *(volatile uint32_t *)0xE000ED88 |= 0xFu << 20; /* This switches on the floating-point unit. */
    __asm__ volatile("dsb; isb");
#endif
    act_on_all();
    semihost(EXIT, FINISHED);
}

static void fault(void) { semihost(EXIT, FAULTED); }

__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *stack;
    void (*handlers[3])(void);
} vectors = {stack_top, {reset, fault, fault}};
