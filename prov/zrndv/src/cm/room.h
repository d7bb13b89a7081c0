/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Room for sockets: how near a worker is to FI_ZRNDV_SOCKET_LIMIT, and its process to
 * RLIMIT_NOFILE. The first only says when idle sockets close (cm/parking.h). The second can also
 * hold new ones back.
 */
#ifndef ZRNDV_CM_ROOM_H
#define ZRNDV_CM_ROOM_H

#include "base/base.h"

struct zrndv_cm;

/* How often a connect or a listener that waits for room looks again. */
#define ZRNDV_ROOM_PAUSE (4 * ZRNDV_MS)

/* Each level implies those before it. */
enum zrndv_pressure {
	ZRNDV_PRESSURE_NONE,
	ZRNDV_PRESSURE_PREPARE,	    /* new connections are parkable */
	ZRNDV_PRESSURE_PARK,	    /* idle ones are parked */
	ZRNDV_PRESSURE_URGENT,	    /* so are busy ones, if no others can be */
	ZRNDV_PRESSURE_HOLD_DIALS,  /* accepts go on, or two full workers would wait for each other
				     */
	ZRNDV_PRESSURE_HOLD_ACCEPTS /* the rest is for the program, and for handshakes */
};

/* A worker's part of the state. All zero is its initial value. */
struct zrndv_room {
	size_t sockets;
	size_t firm; /* those among them that will never be parked */
	/* The hard RLIMIT_NOFILE, and how much of it the program is known to use; as of `read_at`.
	 */
	size_t descriptors, programs;
	uint64_t read_at;
};

/* Counts a new socket. Its number shows that all lower ones are in use. */
void zrndv_room_take(struct zrndv_cm *cm, int fd);
/* No descriptor could be had. */
void zrndv_room_note_shortage(struct zrndv_cm *cm);

/* As it will be once `closing` of the sockets have gone. */
enum zrndv_pressure zrndv_room_pressure(const struct zrndv_cm *cm, size_t closing);
/* Whether a connect should wait, since room is short and sockets are open that may yet close. */
bool zrndv_room_holds_dials(const struct zrndv_cm *cm);
/* Whether callers should stay in the listen backlog until sockets have been parked. */
bool zrndv_room_holds_accepts(const struct zrndv_cm *cm);

#endif
