/* SPDX-License-Identifier: BSD-2-Clause */
/* Stopping a rank, and reading its state from /proc. */
#include "harness/stop.h"

#include <signal.h>
#include <stdio.h>

#include "harness/harness.h"

bool ft_is_stopped(int rank)
{
	char path[64], state = 0;
	FILE *file;

	snprintf(path, sizeof(path), "/proc/%d/stat", ft_pid(rank));
	file = fopen(path, "re");
	if (!file || fscanf(file, "%*d (%*[^)]) %c", &state) != 1)
		ft_fail("cannot read %s", path);
	fclose(file);
	return state == 'T';
}

void ft_stop(int rank)
{
	FT_SYS(kill(ft_pid(rank), SIGSTOP));
	while (!ft_is_stopped(rank))
		ft_relax();
}
