/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The contract by which a TCP link outlives its sockets. cm/parking.h says what that is for.
 *
 * Each direction of the link is one stream of bytes, which may pass through many sockets in turn. A
 * resumable link keeps a copy of each byte that it writes until the other host has acknowledged it,
 * and writes those copies again on the next socket. The reader skips what it has had already. So a
 * socket may be closed at any time, provided that the closer reads all that its kernel has
 * acknowledged.
 */
#ifndef ZRNDV_NIC_RESUME_H
#define ZRNDV_NIC_RESUME_H

#include "base/base.h"

struct zrndv_link;

struct zrndv_stream_status {
	uint64_t acknowledged; /* our bytes that the other host has; the next socket starts there */
	uint64_t received;     /* the peer's bytes that we have read */
	int socket;	       /* the one that it writes to, or -1 */
	bool has_output;       /* bytes are unwritten or unacknowledged, or a send was refused */
	bool unwritten;	       /* some of those bytes have not been given to the kernel */
	bool split;	       /* the two sockets of a simultaneous connect are both still in use */
	bool finished;	       /* the goodbye has been queued, so no control message can follow */
	int read_err;	       /* why the socket that it was reading has ended; or 0 */
};

struct zrndv_resume_ops {
	/*
	 * Makes a new link resumable. The end of a socket then no longer fails it. Instead it calls
	 * `notify`, from anywhere, as it also does when it has output and no socket.
	 */
	int (*begin)(struct zrndv_link *link, void (*notify)(struct zrndv_link *link));
	/* Undoes `begin`, if that was called, while the link still has its first sockets. */
	void (*end)(struct zrndv_link *link);
	/* Also frees the copies that have been acknowledged. */
	struct zrndv_stream_status (*status)(struct zrndv_link *link);
	/* Writes to `sock` from now on, starting at `acknowledged`. -1 is no socket. */
	void (*write_to)(struct zrndv_link *link, int sock);
	/* Takes no further frame for its present socket. */
	void (*stop_sending)(struct zrndv_link *link);
	/* Reads `sock` from now on, whose first byte is at `offset`. That is at most `received`. */
	void (*read_from)(struct zrndv_link *link, int sock, uint64_t offset);
};

#endif
