/* With LD_PRELOAD, makes every pwrite64 call block forever, as on a mount whose server is unreachable. */
#include <unistd.h>

ssize_t pwrite64(void) {
    for (;;) pause();
}
