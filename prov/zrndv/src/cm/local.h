/* SPDX-License-Identifier: BSD-2-Clause */
/* The local socket: connecting it, and the notes that it carries once the handshake is over. */
#ifndef ZRNDV_CM_LOCAL_H
#define ZRNDV_CM_LOCAL_H

#include "cm/sock.h"

/* A note is one packet, whose first byte says what it is. 1 and 2 are cm/confirm.h's results. */
enum zrndv_note {
	ZRNDV_NOTE_WAKE = 0,	    /* the NICs write this themselves */
	ZRNDV_NOTE_TAKEN = 3,	    /* we have opened the memory that you lent; see cm/loan.h */
	ZRNDV_NOTE_DESCRIPTORS = 4, /* that memory's descriptors come with this note after all */
	ZRNDV_NOTE_CLOSING = 5,	    /* this socket is about to close, but the connection goes on */
};

struct zrndv_closing_note {
	uint8_t note, zeros[3];
	uint32_t parked; /* how many peers the sender has parked; see cm/park.c */
};

/* A socket that is connected to the local listener of this name, or a negative error. */
int zrndv_local_connect(const struct zrndv_name *name);

#endif
