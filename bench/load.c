/* load PROCESSES SECONDS ACTIVE: a workload for recorders, which writes its own CPU seconds to the file own-cpu.
 * An active process touches a page every 500 ms, so that a recorder can't skip it as idle. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
static double get_cpu_seconds(int who) {
    struct rusage usage;
    getrusage(who, &usage);
    return usage.ru_utime.tv_sec + usage.ru_stime.tv_sec + (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1e6;
}
int main(int argc, char **argv) {
    int is_child = 0, is_active = atoi(argv[3]);
    for (int remaining_forks = atoi(argv[1]) - 1; remaining_forks-- && !(is_child = !fork());) {}
    for (int remaining_ticks = 2 * atoi(argv[2]); remaining_ticks--; usleep(500000)) {
        if (!is_active) continue;
        char *page = mmap(NULL, 4096, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        *page = 1;
        munmap(page, 4096);
    }
    if (is_child) _exit(0);
    while (wait(NULL) > 0) {}
    FILE *output_file = fopen("own-cpu", "w");
    fprintf(output_file, "%f", get_cpu_seconds(RUSAGE_SELF) + get_cpu_seconds(RUSAGE_CHILDREN));
    return fclose(output_file);
}
