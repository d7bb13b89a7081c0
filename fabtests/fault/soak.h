/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The shared memory through which the soak test's supervisor (soak.c) directs its worker processes
 * (soak_worker.c).
 */
#ifndef FAULT_SOAK_H
#define FAULT_SOAK_H

#include "fault/process.h"

enum { SOAK_WORKERS = 4, SOAK_LIVES_MAX = 8192 };

/* A life is one process. Lives are numbered from 1, and each takes over a worker's slot. */
struct soak_slot {
	atomic_uint life; /* set once its name is on the board */
	unsigned int successions;
	atomic_uint paused, settled; /* the last epoch in which it reached each state */
	/* For each slot: the life that it sends to, and how many messages it has posted. */
	_Atomic uint64_t sent[SOAK_WORKERS];
};

#define SOAK_SENT(life, count) ((uint64_t)(life) << 32 | (count))

struct soak {
	struct soak_slot slot[SOAK_WORKERS];
	atomic_uint epoch; /* workers start operations while it is odd */
	atomic_bool over;
	atomic_bool doomed[SOAK_LIVES_MAX];
	_Atomic uint64_t checked, failed, bytes;
	atomic_uint by_rendezvous;	/* how often a worker had used it by the end of an epoch */
	atomic_uint directly, recalled; /* the same, for a direct operation and for a recall */
};

#define soak ((struct soak *)fault_board->rest)

/* `who` is life * SOAK_WORKERS + slot. */
void soak_worker(unsigned int who);

#endif
