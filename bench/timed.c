/* timed REPORT PROGRAM [ARG]...: writes the program's exit status, CPU seconds, wall seconds and peak KiB to REPORT.
 * Orphaned descendants are reaped and included in the totals.
 * A child inherits its parent's peak memory, so Python can't measure a program whose peak RSS is below its own. */
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static double get_monotonic_seconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    struct rusage usage;
    int status;
    double start_seconds = get_monotonic_seconds();
    if (argc < 3) return 2;
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    pid_t child_pid = vfork();
    if (!child_pid) {
        execvp(argv[2], argv + 2);
        _exit(127);
    }
    if (waitpid(child_pid, &status, 0) < 0) return 2;
    while (wait(NULL) > 0) {}
    getrusage(RUSAGE_CHILDREN, &usage);
    double wall_seconds = get_monotonic_seconds() - start_seconds;
    double cpu_seconds =
        usage.ru_utime.tv_sec + usage.ru_stime.tv_sec + (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1e6;
    FILE *report = fopen(argv[1], "w");
    if (!report) return 2;
    fprintf(report, "%d %f %f %ld\n", WIFEXITED(status) ? WEXITSTATUS(status) : 128,
            cpu_seconds, wall_seconds, usage.ru_maxrss);
    return fclose(report);
}
