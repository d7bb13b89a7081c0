/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The contract between the protocols and a transport.
 *
 * A NIC serves one endpoint and has a link to each peer. A link carries frames
 * reliably and in order, and may also read and write memory that the peer has
 * exposed. A frame is a header and a payload, both opaque to the NIC.
 *
 *	protocols --- zrndv_nic_ops --->  NIC  === link ===  the peer's NIC
 *		  <-- zrndv_nic_callbacks ---
 *
 * Calls never overlap, and only release and abort may wait. Host calls come
 * from poll and drain alone, and may in turn call any link operation but close.
 */
#ifndef ZRNDV_NIC_NIC_H
#define ZRNDV_NIC_NIC_H

#include "base/iov.h"
#include "base/param.h"
#include "nic/table.h"

enum {
	ZRNDV_HEADER_MAX = 512,
	ZRNDV_SHORT_MAX = 4096, /* a payload up to this size is never split */
	ZRNDV_RKEY_MAX = 224,	/* the bytes that describe an exposed buffer to the peer */
};

static inline bool zrndv_header_len_is_valid(size_t len)
{
	return len && len <= ZRNDV_HEADER_MAX && !(len % 8);
}

/* Flags of send. */
enum {
	ZRNDV_SEND_MORE = 1, /* another frame follows at once: it may wait for flush */
	ZRNDV_SEND_POLL_FOLLOWS =
		2, /* the application has yet to poll for it, so it may wait too */
};

struct zrndv_link;
struct zrndv_nic;

/*
 * Work on the user's memory that outlasts the call which began it. The NIC
 * sets `pending`, and clears it just before it calls the host's done.
 */
struct zrndv_nic_work {
	bool pending;
	void *nic_data;
	/*
	 * After a get or a put has failed: the bytes that it did move, as offsets into the buffer,
	 * and whether it may have stored others too. All zero if it stored nothing. The host needs
	 * this in order to store no byte of a target's region twice when it falls back to copy.
	 */
	size_t stored_from, stored_to;
	bool stored_unknown;
};

/* A buffer made ready for get and put. The NIC sets `handle` to anything but NULL. */
struct zrndv_memh {
	void *handle;
	void **region_slots[ZRNDV_IOV_MAX]; /* for each iovec: NULL, or its region's slot; see
					       forget */
	bool peer_done; /* set before release if the peer has said that it has finished */
};

/* How a peer described its exposed buffer. It is the peer's word: validate it. */
struct zrndv_rkey {
	size_t len;
	_Alignas(8) uint8_t bytes[ZRNDV_RKEY_MAX];
};

/* Bits that say what will happen to a buffer. */
enum zrndv_access {
	ZRNDV_LOCAL_PUTS = 1, /* we put from it */
	ZRNDV_LOCAL_GETS = 2, /* we get into it */
	ZRNDV_PEER_GETS = 4,
	ZRNDV_PEER_PUTS = 8,
	/* The program may be watching what we get: store only the right bytes, and each just once.
	 */
	ZRNDV_WATCHED = 16,
};

struct zrndv_nic_callbacks {
	/*
	 * A frame with `len` bytes of payload, of which `have` are at `payload`. Only
	 * a payload above ZRNDV_SHORT_MAX may be incomplete; the rest then goes through
	 * place and placed. The header is 8-byte aligned. -FI_EAGAIN asks for the same
	 * frame again in a later poll; any other error fails the link.
	 */
	int (*deliver)(struct zrndv_link *link, const void *header, size_t header_len,
		       const void *payload, size_t have, size_t len);
	/* Where up to `len` more bytes go, good until poll returns; no bytes means drop them. */
	struct zrndv_span (*scatter_span)(struct zrndv_link *link, size_t len);
	void (*scattered)(struct zrndv_link *link, size_t len);
	void (*done)(struct zrndv_link *link, struct zrndv_nic_work *work, int err);
	/* Use zrndv_link_fail. It only takes note, so it may be called from anywhere. */
	void (*failed)(struct zrndv_link *link);
};

struct zrndv_nic_ops {
	/* Delivers a bounded amount, and says if anything happened. */
	bool (*poll)(struct zrndv_nic *nic);
	/* Optional. Ends each turn of a busy NIC: sends the frames that were allowed to wait. */
	void (*flush)(struct zrndv_nic *nic);
	/* Optional. Timers and housekeeping, some 20,000 times a second while polled. */
	void (*tick)(struct zrndv_nic *nic, uint64_t now);
	/*
	 * Before sleeping: makes any new work show on nic->fd or a link's socket, and
	 * lowers *wake_at if a tick is needed by then. False if there is work already.
	 */
	bool (*arm)(struct zrndv_nic *nic, uint64_t *wake_at);
	/* Optional. Nobody sleeps any more. */
	void (*disarm)(struct zrndv_nic *nic);
	/* Every link has been closed. */
	void (*destroy)(struct zrndv_nic *nic);

	/*
	 * Sends a frame with the first bytes of `payload`, all of them if there are at
	 * most ZRNDV_SHORT_MAX, and returns how many it took. -FI_EAGAIN if there is no
	 * room or the link has failed. Given `work`, the NIC may borrow those bytes.
	 */
	ssize_t (*send)(struct zrndv_link *link, const void *header, size_t header_len,
			const struct zrndv_span *payload, unsigned int flags,
			struct zrndv_nic_work *work);
	/* The peer has gone: delivers what it left. False if the host asked to retry. */
	bool (*drain)(struct zrndv_link *link);
	/* No more frames follow. Called until it says that closing now would lose none. */
	bool (*finish)(struct zrndv_link *link);
	/* Frees the link. No work is pending on it, and no buffer is prepared. */
	void (*close)(struct zrndv_link *link);
	/* Needed if work can be pending: ends it, with no done and no access from now on. */
	void (*abort)(struct zrndv_link *link, struct zrndv_nic_work *work);

	/* The rest is needed only if a link has can_get or can_put. An error leads to copy. */

	/*
	 * Registers a span that starts at offset 0. If `access` lets the peer at it, also
	 * describes it in *remote. The iovecs stay as they are until release.
	 */
	int (*mem_reg)(struct zrndv_link *link, const struct zrndv_span *span, unsigned int access,
		       struct zrndv_memh *buffer, struct zrndv_rkey *remote);
	/* Revokes the peer's access, and waits out a write that is under way. */
	void (*mem_dereg)(struct zrndv_link *link, struct zrndv_memh *buffer);
	/*
	 * Move a span of a prepared buffer, at most `segment` bytes, from or to the same
	 * offset of the peer's. 0 if done or pending; -FI_EAGAIN to be tried again.
	 */
	int (*get)(struct zrndv_link *link, struct zrndv_memh *buffer,
		   const struct zrndv_span *span, const struct zrndv_rkey *remote,
		   struct zrndv_nic_work *work);
	int (*put)(struct zrndv_link *link, struct zrndv_memh *buffer,
		   const struct zrndv_span *span, const struct zrndv_rkey *remote,
		   struct zrndv_nic_work *work);
	/*
	 * Optional. Each of the user's regions has a slot, NULL at first, where a NIC may
	 * keep what saves it a look-up. The region or the endpoint is closing: let go of all that
	 * was kept for this slot. The domain's NICs share the slot and overwrite each other's
	 * entries, so even an empty one does not mean that nothing is kept.
	 */
	void (*forget)(struct zrndv_nic *nic, void **slot);
};

/* What an endpoint gives to each NIC that it opens. */
struct zrndv_nic_env {
	const struct zrndv_nic_callbacks *callbacks;
	const struct zrndv_params *params;
	struct zrndv_stats *stats;
	bool sleeps; /* arm may be called */
};

struct zrndv_nic {
	const struct zrndv_nic_ops *ops;
	const struct zrndv_nic_env *env;
	int fd;	   /* readable when there is work, at least once armed; or -1 */
	bool busy; /* poll on every turn; otherwise only once fd is readable */
};

struct zrndv_link {
	const struct zrndv_nic_ops *ops;
	struct zrndv_nic *nic;
	void *owner; /* the host's */
	enum zrndv_transport transport;

	size_t threshold;	/* rendezvous from this size, unless the user sets another */
	size_t rts_eager_len;	/* bytes worth sending behind a request-to-send, unasked */
	size_t segment;		/* bytes to move in one turn of the arbiter */
	size_t extra_in_flight; /* how many segments of one transfer may be pending beyond one */
	bool can_get, can_put;	/* cleared by the NIC if it finds that it cannot */
	enum zrndv_mover mover; /* what `auto` means here; with copy, no get may be left pending */

	/* The protocols' own: the transfer, and the offset in it, of the payload being scattered.
	 */
	struct {
		uint64_t id, offset;
	} scatter;

	int err;	 /* why it failed */
	const char *why; /* a static text, or NULL */
	bool goodbye;	 /* the peer closed in good order */
};

static inline void zrndv_link_fail(struct zrndv_link *link, int err, const char *why)
{
	if (link->err)
		return;
	link->err = err;
	link->why = why;
	link->nic->env->callbacks->failed(link);
}

#endif
