/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Workers with random settings post random operations to each other, and are killed and
 * replaced. After each epoch all must fall quiet, so that a later kill cannot hide a hang.
 * The seed fixes what is sent and who dies, but not the timing.
 */
#include "fault/soak.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/wait.h>

static pid_t workers[SOAK_WORKERS];
static unsigned int lives;

static void nap(void)
{
	int status;

	FT_CHECK(waitpid(-1, &status, WNOHANG) <= 0, "a worker ended with status %#x", status);
	ft_sleep(0.001);
}

static void hire(unsigned int slot)
{
	workers[slot] = fault_spawn(soak_worker, ++lives * SOAK_WORKERS + slot);
	while (soak->slot[slot].life != lives)
		nap();
}

static void replace(unsigned int slot)
{
	soak->doomed[soak->slot[slot].life] = true;
	fault_kill(workers[slot]);
	hire(slot);
}

static void run_epoch(uint64_t *random)
{
	soak->epoch++;
	ft_sleep((double)ft_below(random, 100) / 1e3);
	for (int i = 0; i < 2 && ft_below(random, 2); i++) {
		replace(ft_below(random, SOAK_WORKERS));
		ft_sleep((double)ft_below(random, 50) / 1e3);
	}
	soak->epoch++;
	for (int slot = 0; slot < SOAK_WORKERS; slot++)
		while (soak->slot[slot].settled != soak->epoch)
			nap();
}

static bool took_every_path(void)
{
	return soak->by_rendezvous &&
	       (ft_opt.transport != FT_SHM || (soak->directly && soak->recalled));
}

static void soak_for(double seconds)
{
	uint64_t random = ft_opt.seed;
	double end = ft_now() + seconds;

	for (int slot = 0; slot < SOAK_WORKERS; slot++)
		hire(slot);
	while ((ft_now() < end || lives < SOAK_WORKERS + 3 || !took_every_path()) &&
	       lives + 2 < SOAK_LIVES_MAX)
		run_epoch(&random);
	soak->over = true;
	for (int slot = 0; slot < SOAK_WORKERS; slot++)
		fault_join(workers[slot]);
	printf("%" PRIu64 " operations checked (%" PRIu64 " MiB), %" PRIu64
	       " more ended by %u kills\n",
	       soak->checked, soak->bytes / FT_MIB, soak->failed, lives - SOAK_WORKERS);
	FT_TRUE(soak->checked && soak->failed && took_every_path());
}

FT_TEST(soak, brief, .ranks = 1)
{
	soak_for(2);
}

FT_TEST(soak, minute, .ranks = 1, .by_name = true, .seconds = 120)
{
	soak_for(60);
}
