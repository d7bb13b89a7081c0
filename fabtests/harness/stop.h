/* SPDX-License-Identifier: BSD-2-Clause */
/* Ranks that are stopped, as by a debugger. SIGCONT lets one go on. */
#ifndef FT_STOP_H
#define FT_STOP_H

#include <stdbool.h>

bool ft_is_stopped(int rank);
/* Stops another rank wherever it is, and waits for that. */
void ft_stop(int rank);

#endif
