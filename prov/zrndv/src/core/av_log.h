/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The log of a named AV: the insertions and removals of all processes that have opened the name, in
 * memory that they share. Each process replays it into a table of its own (core/av.c).
 *
 * The log only grows, and a record counts once `length` covers it. So readers take no lock, and a
 * writer that is killed leaves nothing half done.
 */
#ifndef ZRNDV_CORE_AV_LOG_H
#define ZRNDV_CORE_AV_LOG_H

#include <pthread.h>
#include <stdatomic.h>

#include <rdma/fabric.h>

#include "cm/name.h"

enum {
	ZRNDV_AV_NAME_MAX = 255,
	ZRNDV_AV_INSERTIONS_MAX = 1 << 20,
};

struct zrndv_av_record {
	struct zrndv_name name; /* of an insertion, which takes the next index */
	fi_addr_t removed;	/* FI_ADDR_NOTAVAIL in an insertion */
};

struct zrndv_av_log {
	char title[sizeof("zrndv AV ") + ZRNDV_AV_NAME_MAX];
	pthread_mutex_t writer;
	_Atomic uint64_t length;
	struct zrndv_av_record
		record[2 * ZRNDV_AV_INSERTIONS_MAX]; /* untouched pages cost nothing */
};

/* Finds the log of this user and name. If there is none, a writer makes it: else -FI_ENOENT. */
int zrndv_av_log_open(const char *name, bool writer, struct zrndv_av_log **log);
void zrndv_av_log_close(struct zrndv_av_log *log);

/* Excludes the other writers. */
void zrndv_av_log_lock(struct zrndv_av_log *log);
void zrndv_av_log_unlock(struct zrndv_av_log *log);
/* With the lock held. False if the log is full. */
bool zrndv_av_log_append(struct zrndv_av_log *log, const struct zrndv_av_record *record);

/* Acquire: the records below the result are whole. */
static inline uint64_t zrndv_av_log_length(struct zrndv_av_log *log)
{
	return zrndv_min(atomic_load_explicit(&log->length, memory_order_acquire),
			 ZRNDV_COUNT(log->record));
}

#endif
