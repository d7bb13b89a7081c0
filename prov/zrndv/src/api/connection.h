/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The life of a connected endpoint's one connection, and the events that tell of it.
 *
 *	UNUSED --fi_connect--> DIALLING --> AWAITS_REPLY --> AWAITS_HANDSHAKE --> CONNECTED
 *	   `----------------------------- fi_accept ---------------------------------'  |
 *	                                                              ENDED <-- ENDING <'
 *
 * A client that gets no further than the states between reports an error entry. Otherwise each end
 * reports one FI_CONNECTED, and then one FI_SHUTDOWN whichever of them ends the connection.
 */
#ifndef ZRNDV_API_CONNECTION_H
#define ZRNDV_API_CONNECTION_H

#include "api/connreq.h"
#include "api/eq.h"
#include "api/object.h"

enum zrndv_connection_state {
	ZRNDV_CONNECTION_UNUSED,
	ZRNDV_CONNECTION_DIALLING,
	ZRNDV_CONNECTION_AWAITS_REPLY,
	ZRNDV_CONNECTION_AWAITS_HANDSHAKE,
	ZRNDV_CONNECTION_CONNECTED,
	ZRNDV_CONNECTION_ENDING, /* it has gone, but the program has not been told */
	ZRNDV_CONNECTION_ENDED,
};

/* The worker's lock guards it, but for the last group of fields. */
struct zrndv_connection {
	struct zrndv_ep *ep;
	enum zrndv_connection_state state;
	struct zrndv_cm_callbacks callbacks; /* the protocols', but for `lost` */
	struct zrndv_vc *vc; /* it has a reference, which lasts as long as the worker */
	struct zrndv_eq *eq; /* NULL once the endpoint is closing */
	/* Allocated beforehand, so that no shortage can lose them. NULL once they are posted. */
	struct zrndv_eq_event *outcome, *shutdown;

	/* Copies of an ordinary endpoint's tables, with a call replaced in each. */
	struct fi_ops fid_ops;
	struct fi_ops_ep ep_ops, *plain_ep_ops;

	struct zrndv_handle_claim claim; /* of the fi_info that the endpoint was opened with */
	struct zrndv_name peer_name;	 /* what fi_getpeer gives */
	bool wants_thread;		 /* see zrndv_hints_want_cm_thread */
	uint64_t lost_in_poll;		 /* the worker's count when ENDING began */
	struct zrndv_introducer introducer;
	uint64_t since;	     /* when DIALLING or AWAITS_HANDSHAKE began */
	uint64_t dialled_at; /* when the introducer's socket was opened */
	bool late;	     /* the request left long after that */
	unsigned int late_redials;

	/* The lock of the EQ's sources guards these. */
	struct zrndv_eq_source source;
	uint64_t polls;	    /* the worker's count when the EQ last looked */
	uint64_t worked_at; /* when it last had work, or was polled by others */
	bool settled;	    /* the state was CONNECTED or later then */
};

/* For an endpoint that has just been opened. NULL if there is no memory. */
struct zrndv_connection *zrndv_connection_new(struct zrndv_ep *ep);
/* Before the endpoint closes: no event of it is left, and none follows. */
void zrndv_connection_detach(struct zrndv_connection *connection);
/* After it has closed. */
void zrndv_connection_free(struct zrndv_connection *connection);

/* The endpoint is enabled, has an EQ, and is UNUSED. No lock is held. */
int zrndv_connection_connect(struct zrndv_connection *connection, const struct zrndv_name *to,
			     const void *data, size_t len);
int zrndv_connection_accept(struct zrndv_connection *connection, const void *data, size_t len);

int zrndv_connection_shut_down(struct zrndv_connection *connection);

#endif
