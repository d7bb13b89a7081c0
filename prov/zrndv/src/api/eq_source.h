/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The sources of an EQ's events: the passive and connected endpoints that are bound to it. Reading
 * the EQ polls each source whose descriptor is ready or whose time has come, and `epoll` is
 * readable whenever there is such a source.
 *
 * A poll runs with `lock` held, and may take its worker's lock. So no caller of these functions may
 * hold a lock of a domain.
 */
#ifndef ZRNDV_API_EQ_SOURCE_H
#define ZRNDV_API_EQ_SOURCE_H

#include <pthread.h>
#include <stdatomic.h>

#include "base/base.h"

struct zrndv_eq_source {
	/* Returns when it wants the next poll, even if its descriptor is not ready by then. */
	uint64_t (*poll)(struct zrndv_eq_source *source, uint64_t now);

	struct zrndv_eq_sources *set; /* NULL unless it has been added */
	int fd;			      /* see zrndv_eq_source_watch */
	uint32_t events;
	uint64_t due;
	TAILQ_ENTRY(zrndv_eq_source) entry;
};

struct zrndv_eq_sources {
	pthread_mutex_t lock;
	TAILQ_HEAD(, zrndv_eq_source) all;
	int epoll, timer; /* -1 until there has been a source */
	uint64_t timer_set;
	uint64_t next_due;	    /* no source is due earlier */
	_Atomic uint64_t polled_at; /* ZRNDV_NEVER while there is no source */
	bool has_thread, stop;
	pthread_t thread;
};

void zrndv_eq_sources_init(struct zrndv_eq_sources *set);
/* No source is left. */
void zrndv_eq_sources_close(struct zrndv_eq_sources *set);

/* Polls what is due. Unless the caller is about to sleep, it skips a poll that follows hard on
 * another. */
void zrndv_eq_sources_poll(struct zrndv_eq_sources *set, bool before_sleep);

/*
 * Adds a source, and polls it once. `outer` is the epoll descriptor on which the EQ's readers
 * sleep. With `automatic`, a thread polls the set from now on.
 */
int zrndv_eq_source_add(struct zrndv_eq_sources *set, struct zrndv_eq_source *source, int outer,
			bool automatic);
/* It need not have been added. No poll of it runs after this. */
void zrndv_eq_source_remove(struct zrndv_eq_source *source);

/* From within the source's poll: replaces the descriptor that it waits for. -1 is none. */
int zrndv_eq_source_watch(struct zrndv_eq_source *source, int fd, uint32_t events);

#endif
