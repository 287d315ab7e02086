/* Counts the ticks of CPU time in which the running thread holds the GIL. contestant.py loads it with ctypes.
 * A profiler outside the process would also count a holder that is waiting for a core. */
#include <signal.h>
#include <stddef.h>
#include <sys/time.h>

int PyGILState_Check(void);
long all_ticks, held_ticks;

static void on_tick(int number) {
    __atomic_add_fetch(&all_ticks, 1, __ATOMIC_RELAXED);
    __atomic_add_fetch(&held_ticks, PyGILState_Check(), __ATOMIC_RELAXED);
}

/* 0 stops it. */
void tick_every(int microseconds) {
    sigaction(SIGPROF, &(struct sigaction){.sa_handler = on_tick, .sa_flags = SA_RESTART}, NULL);
    setitimer(ITIMER_PROF, &(struct itimerval){{0, microseconds}, {0, microseconds}}, NULL);
}
