/* SPDX-License-Identifier: BSD-2-Clause */
/* Counts a worker's sockets, and compares them with the limits. */
#include "cm/room.h"

#include <sys/resource.h>

#include "base/fd.h"
#include "cm/cm.h"

/*
 * A worker with so few sockets is not the cause of its process's shortage, and would gain nothing
 * by closing them.
 */
enum { FEW_SOCKETS = 8 };
/* The program may close descriptors or change the limit, so what we know of them grows old. */
#define FORGET_AFTER (5 * ZRNDV_SEC)

static void note_in_use(struct zrndv_room *room, size_t in_use)
{
	uint64_t now = zrndv_now();
	struct rlimit limit;

	if (!room->read_at || now - room->read_at > FORGET_AFTER) {
		room->read_at = now;
		room->programs = 0;
	}
	/* base/fd.c raises the soft limit as it needs to. */
	if (!getrlimit(RLIMIT_NOFILE, &limit))
		room->descriptors = zrndv_min(limit.rlim_max, INT32_MAX);
	in_use = zrndv_min(in_use, room->descriptors);
	room->programs = zrndv_max(room->programs, in_use - zrndv_min(in_use, zrndv_fd_count()));
	room->programs = zrndv_min(room->programs, room->descriptors);
}

void zrndv_room_take(struct zrndv_cm *cm, int fd)
{
	cm->room.sockets++;
	note_in_use(&cm->room, (size_t)fd + 1);
}

void zrndv_room_note_shortage(struct zrndv_cm *cm)
{
	note_in_use(&cm->room, SIZE_MAX);
}

static enum zrndv_pressure pressure_of_process(const struct zrndv_room *room, size_t closing)
{
	/* In sixteenths of the descriptors that the program leaves us. */
	static const unsigned int from[] = {
		[ZRNDV_PRESSURE_PREPARE] = 4,	    [ZRNDV_PRESSURE_PARK] = 10,
		[ZRNDV_PRESSURE_URGENT] = 12,	    [ZRNDV_PRESSURE_HOLD_DIALS] = 13,
		[ZRNDV_PRESSURE_HOLD_ACCEPTS] = 14,
	};
	enum zrndv_pressure level = ZRNDV_PRESSURE_HOLD_ACCEPTS;
	uint64_t used = 16 * (uint64_t)(zrndv_fd_count() - closing);

	if (room->sockets - closing <= FEW_SOCKETS)
		return ZRNDV_PRESSURE_NONE;
	while (used < (uint64_t)from[level] * (room->descriptors - room->programs))
		level--;
	return level;
}

static enum zrndv_pressure pressure_of_setting(size_t sockets, uint64_t limit)
{
	if (sockets <= limit)
		return sockets > limit / 2 ? ZRNDV_PRESSURE_PREPARE : ZRNDV_PRESSURE_NONE;
	return sockets - limit > limit / 4 ? ZRNDV_PRESSURE_URGENT : ZRNDV_PRESSURE_PARK;
}

enum zrndv_pressure zrndv_room_pressure(const struct zrndv_cm *cm, size_t closing)
{
	return zrndv_max(
		pressure_of_process(&cm->room, closing),
		pressure_of_setting(cm->room.sockets - closing, cm->env.params->socket_limit));
}

bool zrndv_room_holds_dials(const struct zrndv_cm *cm)
{
	return zrndv_room_pressure(cm, 0) >= ZRNDV_PRESSURE_HOLD_DIALS &&
	       cm->room.sockets > cm->room.firm;
}

bool zrndv_room_holds_accepts(const struct zrndv_cm *cm)
{
	return zrndv_room_pressure(cm, 0) >= ZRNDV_PRESSURE_HOLD_ACCEPTS && cm->parking.open.count;
}
