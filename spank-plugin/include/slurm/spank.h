/* The slurm-spank crate names a function that Slurm has only since 23.11. memprofile never calls it. */
#include_next <slurm/spank.h>

spank_err_t spank_prepend_task_argv(spank_t spank, int argc, const char *argv[]);
