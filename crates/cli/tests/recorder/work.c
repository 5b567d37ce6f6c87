/* Workloads with known resource usage. Arguments are COMMAND OPERAND pairs, in MiB or milliseconds.
 * Every process appends its CPU seconds to the file "cpu". */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static char *buffer;
static size_t buffer_size;

static double get_cpu_seconds(void) {
    struct timespec cpu_time;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &cpu_time);
    return cpu_time.tv_sec + cpu_time.tv_nsec / 1e9;
}

static void append_value(const char *path, double value) {
    int fd = open(path, O_WRONLY | O_APPEND | O_CREAT, 0600);
    dprintf(fd, "%f\n", value);
    close(fd);
}

static void log_cpu_and_exit(void) {
    append_value("cpu", get_cpu_seconds());
    _exit(0);
}

static void *burn_cpu(void *duration_ms) {
    for (double deadline = get_cpu_seconds() + (long)duration_ms / 1e3; get_cpu_seconds() < deadline;)
        for (volatile int i = 0; i < 100000; i++) {}
    return NULL;
}

static void touch_pages(void) {
    for (size_t offset = 0; offset < buffer_size; offset += 4096) buffer[offset]++;
}

static void allocate_buffer(long size_mib, int map_flags) {
    buffer_size = (size_t)size_mib << 20;
    buffer = mmap(NULL, buffer_size, PROT_READ | PROT_WRITE, map_flags | MAP_ANONYMOUS, -1, 0);
    madvise(buffer, buffer_size, MADV_HUGEPAGE);
    touch_pages();
}

static void handle_signal(int signal_number) { append_value("signals", signal_number); }

static void sleep_ms(long duration_ms) {
    struct timespec remaining = {duration_ms / 1000, duration_ms % 1000 * 1000000};
    while (nanosleep(&remaining, &remaining)) {}
}

static void *run_commands(void *remaining_args) {
    char **argv = remaining_args;
    for (int index = 0; argv[index] && argv[index + 1]; index += 2) {
        long operand = atol(argv[index + 1]);
#define IS_COMMAND(name) !strcmp(argv[index], name)
        if (IS_COMMAND("burn")) burn_cpu((void *)operand);
        else if (IS_COMMAND("sleep")) sleep_ms(operand);
        else if (IS_COMMAND("hold")) allocate_buffer(operand, MAP_PRIVATE);
        else if (IS_COMMAND("share")) allocate_buffer(operand, MAP_SHARED);
        else if (IS_COMMAND("touch")) touch_pages();
        else if (IS_COMMAND("spike")) allocate_buffer(operand, MAP_PRIVATE), munmap(buffer, buffer_size);
        else if (IS_COMMAND("mark")) append_value("marks", operand);
        else if (IS_COMMAND("catch")) signal(operand, handle_signal);
        else if (IS_COMMAND("ignore")) signal(operand, SIG_IGN);
        else if (IS_COMMAND("meet")) { /* barrier for `operand` processes */
            append_value("met", 1);
            for (int fd = open("met", O_RDONLY); lseek(fd, 0, SEEK_END) < 9 * operand;) sleep_ms(20);
        } else if (IS_COMMAND("fork")) { /* `operand` children run the remaining commands; the parent waits */
            int is_child = 0;
            while (operand-- && !(is_child = !fork())) {}
            if (is_child) continue;
            while (wait(NULL) > 0) {}
            log_cpu_and_exit();
        } else if (IS_COMMAND("brief")) { /* `operand` sequential children, each using 10 ms of CPU time */
            for (; operand--; wait(NULL))
                if (!fork()) burn_cpu((void *)10), log_cpu_and_exit();
        } else if (IS_COMMAND("daemon")) { /* an orphan in a new session runs the remaining commands */
            if (fork()) log_cpu_and_exit();
            setsid();
            if (fork()) log_cpu_and_exit();
        } else if (IS_COMMAND("threads")) { /* `operand` threads use 1.5 s of CPU time in total */
            pthread_t threads[operand];
            for (int i = 0; i < operand; i++) pthread_create(&threads[i], NULL, burn_cpu, (void *)1500);
            for (int i = 0; i < operand; i++) pthread_join(threads[i], NULL);
        } else if (IS_COMMAND("handover")) { /* a new thread runs the remaining commands; the main thread exits */
            pthread_t worker;
            pthread_create(&worker, NULL, run_commands, argv + index + 2);
            pthread_exit(NULL);
        } else if (IS_COMMAND("write")) {
            static char chunk[1 << 20];
            for (int fd = open("/dev/null", O_WRONLY); operand--;)
                if (write(fd, chunk, sizeof chunk) < 0) exit(1);
        } else if (IS_COMMAND("map")) { /* reads a file of `operand` MiB through a mapping */
            int fd = open(".", O_TMPFILE | O_RDWR, 0600);
            if (ftruncate(fd, operand << 20)) exit(1);
            volatile char *mapped = mmap(NULL, operand << 20, PROT_READ, MAP_SHARED, fd, 0);
            for (long offset = 0; offset < operand << 20; offset += 4096) (void)mapped[offset];
        } else exit(2);
    }
    log_cpu_and_exit();
    return NULL;
}

int main(int argc, char **argv) { run_commands(argv + 1); }
