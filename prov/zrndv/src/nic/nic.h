/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The contract between the protocols and a transport. nic/transport.h says how links are made.
 *
 * A NIC serves one worker and has a link to each peer. A link carries frames reliably and in order,
 * and may also read and write memory that the peer has registered. A frame is a header and a
 * payload, both opaque to the NIC.
 *
 *	protocols ----- zrndv_nic_ops ---->  NIC  === link ===  the peer's NIC
 *	          <- zrndv_nic_callbacks --
 *
 * Calls to one NIC never overlap, and only abort and those that end a peer's access may wait. Apart
 * from `failed`, the callbacks come only from within poll and drain. A callback may call any
 * operation on a link except close.
 */
#ifndef ZRNDV_NIC_NIC_H
#define ZRNDV_NIC_NIC_H

#include "base/iov.h"
#include "base/param.h"
#include "nic/table.h"

enum {
	ZRNDV_HEADER_MAX = 512,
	ZRNDV_SHORT_MAX = 4096,	  /* a payload up to this size is never split */
	ZRNDV_MEDIUM_MAX = 65536, /* nor is one up to this size, under ZRNDV_SEND_WHOLE */
	ZRNDV_RKEY_MAX = 224,	  /* the most bytes in a remote key */
};

static inline bool zrndv_header_len_is_valid(size_t len)
{
	return len && len <= ZRNDV_HEADER_MAX && !(len % 8);
}

/* Flags of send. */
enum {
	ZRNDV_SEND_MORE = 1, /* another frame follows at once, so this one may wait for flush */
	/* The program must still poll for the completion, so the frame may wait for flush. */
	ZRNDV_SEND_POLL_FOLLOWS = 2,
	/*
	 * Take the whole payload, which is at most link->medium_max, or none. The peer's NIC will
	 * deliver it whole. -FI_EAGAIN then does not mean that the link is full.
	 */
	ZRNDV_SEND_WHOLE = 4,
};

struct zrndv_link;
struct zrndv_nic;

/*
 * A send, get or put that goes on using the program's memory after its call has returned. The NIC
 * sets `pending`, and clears it just before it calls the `done` callback.
 */
struct zrndv_nic_work {
	bool pending;
	bool is_direct; /* for the protocols: it was given to `direct` */
	/*
	 * After a get or a put has failed: the bytes that it did move, as offsets into the buffer,
	 * and whether it may have stored others too. All zero if it stored nothing. When the
	 * protocols fall back to copy, they need this in order to store no byte of a region twice.
	 */
	bool stored_unknown;
	size_t stored_from, stored_to;
	void *nic_data;
};

/* A region from fi_mr_reg. This never changes, and its address names the region to the NICs. */
struct zrndv_nic_region {
	uintptr_t base;
	size_t len;
	uint64_t key;
	/* ZRNDV_PEER_GETS and ZRNDV_PEER_PUTS as peers may; ZRNDV_LOCAL_GETS if it is writable. */
	unsigned int access;
};

/* A memory handle: a buffer that mem_reg has registered. `handle` is then not NULL. */
struct zrndv_memh {
	void *handle;
	/* For each iovec: the region that it lies in, or NULL. */
	const struct zrndv_nic_region *regions[ZRNDV_IOV_MAX];
	bool for_target; /* it serves a peer's RMA, and so ends before its regions are withdrawn */
	/*
	 * Set before mem_dereg if the transfer has succeeded. The peer has then finished with the
	 * buffer, except that on a link whose `mover` is not get, it may still be taking over.
	 */
	bool peer_done;
};

/* A remote key: a peer's description of its registered buffer. The NIC must validate it. */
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
	/*
	 * The program may poll the buffer during our get: store only final values, and each byte
	 * only once.
	 */
	ZRNDV_WATCHED = 16,
};

/* How a link reads and writes the peer's regions directly, that is, with no help from the peer. */
enum zrndv_direct_way {
	ZRNDV_DIRECT_NEVER,
	ZRNDV_DIRECT_BY_TABLE, /* the NIC itself looks keys up in the peer's region table */
	ZRNDV_DIRECT_BY_GRANT, /* with a remote key that the peer's NIC has made by `grant` */
};

/* A direct read or write of one range, or of the first part of it. */
struct zrndv_direct_io {
	bool write;
	/* These two and `regions` are set only by grant. */
	bool after_reads; /* the write must not pass a pending read */
	/* Our bytes: at most link->direct_max, from offset 0. The iovecs may hold more. */
	struct zrndv_span local;
	const struct zrndv_nic_region *regions[ZRNDV_IOV_MAX]; /* as in zrndv_memh */
	uint64_t key;
	/* By table: the range as the program gave it, which the NIC checks. */
	uint64_t addr, len;
	/* By grant: the range begins `offset` bytes into the region, and has been checked. */
	const struct zrndv_rkey *rkey;
	uint64_t offset;
};

/* A frame that we have sent, and that the peer may not have taken in. See `recall`. */
struct zrndv_sent_frame {
	void *header;
	const void *payload;
	uint32_t header_len, len;
};

enum { ZRNDV_RECALL_MAX = 288 };

struct zrndv_region_table;

struct zrndv_nic_callbacks {
	/*
	 * A frame has come with `len` bytes of payload, of which `have` are at `payload`. Only a
	 * payload above ZRNDV_SHORT_MAX may be incomplete; the rest then goes through scatter_span
	 * and scattered. The header is 8-byte aligned. -FI_EAGAIN asks for the same frame again in
	 * a later poll; any other error fails the link.
	 */
	int (*deliver)(struct zrndv_link *link, const void *header, size_t header_len,
		       const void *payload, size_t have, size_t len);
	/*
	 * Where the next bytes of the payload go, up to `len` of them. The span is valid until poll
	 * returns. One with no iovecs means that bytes are to be dropped: at most its `len`, unless
	 * that is 0.
	 */
	struct zrndv_span (*scatter_span)(struct zrndv_link *link, size_t len);
	/* The NIC has stored, or dropped, `len` of those bytes. */
	void (*scattered)(struct zrndv_link *link, size_t len);
	/* Pending work has ended. */
	void (*done)(struct zrndv_link *link, struct zrndv_nic_work *work, int err);
	/* Called by zrndv_link_fail. It only marks the peer, so it is safe from anywhere. */
	void (*failed)(struct zrndv_link *link);
};

struct zrndv_nic_ops {
	/* Delivers a bounded amount, and says if anything happened. */
	bool (*poll)(struct zrndv_nic *nic);
	/*
	 * Optional. Called after each poll of a busy NIC: sends the frames that were allowed to
	 * wait.
	 */
	void (*flush)(struct zrndv_nic *nic);
	/* Optional. Timers and housekeeping, some 20,000 times a second while polled. */
	void (*tick)(struct zrndv_nic *nic, uint64_t now);
	/*
	 * Optional. Called every few dozen polls while the NIC is not busy, so that it can look for
	 * input sooner than the connection manager would, and become busy. `waiting` says that the
	 * worker has had no work since the last call, and so has time to spare.
	 */
	void (*glance)(struct zrndv_nic *nic, uint64_t now, bool waiting);
	/*
	 * Before sleeping: makes any new work show on nic->fd or a link's socket, and
	 * lowers *wake_at if a tick is needed by then. False if there is work already.
	 */
	bool (*arm)(struct zrndv_nic *nic, uint64_t *wake_at);
	/* Optional. Undoes arm, once no thread sleeps any more. */
	void (*disarm)(struct zrndv_nic *nic);
	/* Frees the NIC. Every link has been closed. */
	void (*destroy)(struct zrndv_nic *nic);

	/*
	 * Sends a frame with the first bytes of `payload`, all of them if there are at
	 * most ZRNDV_SHORT_MAX or under ZRNDV_SEND_WHOLE, and returns how many it took. -FI_EAGAIN
	 * if there is no room or the link has failed. Given `work`, the NIC may borrow those bytes.
	 */
	ssize_t (*send)(struct zrndv_link *link, const void *header, size_t header_len,
			const struct zrndv_span *payload, unsigned int flags,
			struct zrndv_nic_work *work);
	/* The peer has gone: delivers what it left. False if `deliver` asked for a retry. */
	bool (*drain)(struct zrndv_link *link);
	/* No more frames follow. Called until it says that closing now would lose none. */
	bool (*finish)(struct zrndv_link *link);
	/* Frees the link. It has no pending work and no memh. */
	void (*close)(struct zrndv_link *link);
	/*
	 * Needed if work can be pending. Ends it: no `done` follows, and no access to its memory.
	 */
	void (*abort)(struct zrndv_link *link, struct zrndv_nic_work *work);

	/* The rest is needed only for can_get or can_put. After an error the protocols use copy. */

	/*
	 * Registers a span that starts at offset 0. If `access` lets the peer get or put, also
	 * writes the remote key to *remote. The iovecs stay as they are until mem_dereg.
	 */
	int (*mem_reg)(struct zrndv_link *link, const struct zrndv_span *span, unsigned int access,
		       struct zrndv_memh *buffer, struct zrndv_rkey *remote);
	/* Revokes the peer's access, and waits out a write that is under way. */
	void (*mem_dereg)(struct zrndv_link *link, struct zrndv_memh *buffer);
	/*
	 * Needed if the link's `mover` is auto. Revokes the peer's access but not ours, so
	 * mem_dereg still follows. It never waits: if a write is under way, it does nothing and
	 * says false.
	 */
	bool (*mem_revoke)(struct zrndv_link *link, struct zrndv_memh *memh);
	/*
	 * Move a span of a registered buffer, at most link->segment bytes, from or to the same
	 * offset of the peer's. 0 if it is done or pending; -FI_EAGAIN to be tried again.
	 */
	int (*get)(struct zrndv_link *link, struct zrndv_memh *buffer,
		   const struct zrndv_span *span, const struct zrndv_rkey *remote,
		   struct zrndv_nic_work *work);
	int (*put)(struct zrndv_link *link, struct zrndv_memh *buffer,
		   const struct zrndv_span *span, const struct zrndv_rkey *remote,
		   struct zrndv_nic_work *work);
	/*
	 * Optional. The region or the worker is closing, or the region has lost a right: drops all
	 * that was cached for it, and ends peers' direct access before it returns. It is called
	 * with every lock of the domain held, once the region table shows the change.
	 */
	void (*withdraw)(struct zrndv_nic *nic, const struct zrndv_nic_region *region);

	/* The rest is for direct reads and writes, and is needed as the link's `direct` says. */

	/*
	 * Reads or writes the peer's region. 0 if that is done or pending; -FI_EAGAIN to be tried
	 * again. By table, -FI_EKEYREJECTED and -FI_EACCES are the peer's verdict on the range,
	 * and an empty `local` only asks for that. -FI_EOPNOTSUPP says that the peer must take
	 * part. After any other error, here or through `done`, the protocols send a message for the
	 * bytes that `work` does not report as stored. A write that the peer refused for a stale
	 * key has stored nothing, and nor has one behind it.
	 *
	 * The NIC registers or copies our bytes as it needs. *io lasts only for the call, but the
	 * iovecs and their bytes last while the work is pending. A link's direct operations take
	 * effect and end in the order of the calls, except that a write may pass a pending read.
	 * Once one fails, so do all that are pending behind it.
	 */
	int (*direct)(struct zrndv_link *link, const struct zrndv_direct_io *io,
		      struct zrndv_nic_work *work);
	/*
	 * Makes a remote key for the whole region, or fails if it is too large or cannot be pinned.
	 * It may be called again for one region and link. The key works until `withdraw`, but the
	 * NIC may end it sooner without a word.
	 */
	int (*grant)(struct zrndv_link *link, const struct zrndv_nic_region *region,
		     struct zrndv_rkey *rkey);
	/*
	 * Lets the peer find regions in `table`, for ZRNDV_PEER_GETS, ZRNDV_PEER_PUTS, both or
	 * neither. If that takes a right away, it waits out an operation that is under way.
	 * *received counts the peer's operations that we have taken in, for its `recall`.
	 */
	void (*publish)(struct zrndv_link *link, const struct zrndv_region_table *table,
			unsigned int access, const uint64_t *received);

	/* These are for a link on which frames are faster than `direct` while the peer polls. */

	/* Whether the peer has been polling just now, and without pause. */
	bool (*peer_polls)(struct zrndv_link *link);
	/*
	 * Lists our latest frames, oldest first, among which are all that the peer has not taken
	 * in. Returns how many, or -FI_EAGAIN if the peer is in `hold`. *received is the peer's
	 * count (see `publish`) as of its last hold, or with `exact` perhaps a later one, which
	 * costs more. Until end_recall the peer cannot hold, so headers may be changed.
	 */
	int (*recall)(struct zrndv_link *link, struct zrndv_sent_frame frames[ZRNDV_RECALL_MAX],
		      bool exact, uint64_t *received);
	void (*end_recall)(struct zrndv_link *link);
	/*
	 * Called from `deliver` if the link `needs_hold`, before reading a header that the peer may
	 * change in a recall. It keeps recalls out for the rest of the poll. `deliver` returns any
	 * error.
	 */
	int (*hold)(struct zrndv_link *link);
};

/* What a worker gives to each NIC that it opens. */
struct zrndv_nic_env {
	const struct zrndv_nic_callbacks *callbacks;
	const struct zrndv_params *params;
	struct zrndv_stats *stats;
	bool sleeps; /* arm may be called */
};

struct zrndv_nic {
	const struct zrndv_nic_ops *ops;
	const struct zrndv_nic_env *env;
	int fd;	       /* readable when there is work, at least once armed; or -1 */
	bool busy;     /* poll on every turn; otherwise only once fd is readable */
	bool readable; /* set by the CM when fd has shown input; the NIC clears it */
};

struct zrndv_link {
	const struct zrndv_nic_ops *ops;
	struct zrndv_nic *nic;
	void *owner; /* the struct zrndv_peer; the NIC does not use it */
	enum zrndv_transport transport;

	size_t threshold;     /* rendezvous from this size, unless the user sets another */
	size_t rts_eager_len; /* bytes worth sending eagerly behind an RTS */
	size_t medium_max;    /* for ZRNDV_SEND_WHOLE; 0 if the NIC does not know that flag */
	size_t segment;	      /* bytes to move in one turn of the arbiter */
	/* How many segments of one transfer may be pending, beyond the first. */
	size_t extra_in_flight;
	bool can_get, can_put; /* cleared by the NIC if it finds that it cannot */
	/*
	 * What FI_ZRNDV_RNDV=auto means on this link: get, copy, or auto itself, which has the
	 * protocols measure the movers (proto/mover_auto.h). Unless it is get, the receiver may
	 * take over from the sender, so a get must never be left pending.
	 */
	enum zrndv_mover mover;
	enum zrndv_direct_way direct; /* the NIC may change it at any time */
	size_t direct_max;	      /* the most bytes in one call of `direct` */
	bool needs_hold;

	uint8_t rail; /* above 0 for a bulk rail; the connection manager sets it */
	/* A get into a ZRNDV_WATCHED buffer stores nothing if it fails or is aborted. */
	bool stages_watched;

	/* For the protocols: the transfer and offset of the payload being scattered. */
	struct {
		uint64_t id, offset;
		uint64_t receipt_at; /* the offset at which a RECEIPT is due, or 0 */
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
