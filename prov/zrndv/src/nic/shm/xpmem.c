/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The single-copy back end that uses XPMEM: it maps the peer's memory and copies in user space. It
 * loads libxpmem at run time, so the provider does not depend on that library. "Segment" and "apid"
 * are XPMEM's terms, for an exported address space and for a permit to attach parts of one.
 */
#include "nic/shm/backend.h"

#include <dlfcn.h>
#include <stdlib.h>

#include "base/copy.h"

/*
 * A peer's memory is attached in aligned windows, whose pages fault in on first
 * use. A window follows the peer's mmap and munmap, so it never goes stale.
 */
enum { WINDOWS = 32 };
#define WINDOW_SIZE (16 * ZRNDV_MIB)

/* libxpmem's binary interface. Every call fails with -1. */
enum { XPMEM_READ_WRITE = 2, XPMEM_BY_MODE = 1, XPMEM_OWNER_ONLY = 0600 };

struct xpmem_addr {
	int64_t apid, offset;
};

struct zrndv_xpmem {
	void *library;
	int64_t (*make)(void *start, size_t size, int rule, void *mode);
	int (*remove)(int64_t segment);
	int64_t (*get)(int64_t segment, int access, int rule, void *mode);
	int (*release)(int64_t apid);
	void *(*attach)(struct xpmem_addr addr, size_t size, void *at);
	int (*detach)(void *at);
	int64_t segment;
};

struct window {
	char *at; /* NULL if the slot is free */
	uintptr_t start;
	uint64_t used; /* zrndv_xpmem_peer.clock at its last use */
};

struct zrndv_xpmem_peer {
	const struct zrndv_xpmem *xpmem;
	int64_t apid;
	uint64_t clock;
	struct window window[WINDOWS];
};

#define RESOLVE(xpmem, call) ((xpmem)->call = dlsym((xpmem)->library, "xpmem_" #call))

int zrndv_xpmem_open(struct zrndv_xpmem **out, uint64_t *segment)
{
	struct zrndv_xpmem *xpmem = calloc(1, sizeof(*xpmem));
	int err = -ELIBACC;

	if (!xpmem)
		return -ENOMEM;
	/* The library never closes its device, so each reload would leak a descriptor. */
	xpmem->library = dlopen("libxpmem.so.0", RTLD_NOW | RTLD_NODELETE);
	if (!xpmem->library)
		goto free_xpmem;
	if (!RESOLVE(xpmem, make) || !RESOLVE(xpmem, remove) || !RESOLVE(xpmem, get) ||
	    !RESOLVE(xpmem, release) || !RESOLVE(xpmem, attach) || !RESOLVE(xpmem, detach))
		goto unload;
	errno = EIO;
	xpmem->segment =
		xpmem->make(NULL, SIZE_MAX, XPMEM_BY_MODE, zrndv_pointer(XPMEM_OWNER_ONLY));
	if (xpmem->segment == -1) {
		err = -errno;
		goto unload;
	}
	*segment = xpmem->segment;
	*out = xpmem;
	return 0;

unload:
	dlclose(xpmem->library);
free_xpmem:
	free(xpmem);
	return err;
}

void zrndv_xpmem_close(struct zrndv_xpmem *xpmem)
{
	xpmem->remove(xpmem->segment);
	dlclose(xpmem->library);
	free(xpmem);
}

int zrndv_xpmem_peer_open(struct zrndv_xpmem *xpmem, uint64_t segment,
			  struct zrndv_xpmem_peer **out)
{
	struct zrndv_xpmem_peer *peer = calloc(1, sizeof(*peer));

	if (!peer)
		return -ENOMEM;
	peer->xpmem = xpmem;
	peer->apid = xpmem->get((int64_t)segment, XPMEM_READ_WRITE, XPMEM_BY_MODE, NULL);
	if (peer->apid == -1) {
		int err = -errno;

		free(peer);
		return err;
	}
	*out = peer;
	return 0;
}

static void close_window(const struct zrndv_xpmem_peer *peer, struct window *window)
{
	if (window->at)
		peer->xpmem->detach(window->at);
	*window = (struct window){ 0 };
}

void zrndv_xpmem_peer_close(struct zrndv_xpmem_peer *peer)
{
	for (size_t i = 0; i < WINDOWS; i++)
		close_window(peer, &peer->window[i]);
	peer->xpmem->release(peer->apid);
	free(peer);
}

/*
 * Returns the window at `start`, attaching it in place of the least recently used if need be. NULL,
 * with errno, on failure.
 */
static struct window *find_window(struct zrndv_xpmem_peer *peer, uintptr_t start,
				  struct zrndv_stats *stats)
{
	struct window *oldest = peer->window;
	void *at;

	for (struct window *window = peer->window; window < peer->window + WINDOWS; window++) {
		if (window->at && window->start == start)
			return window;
		if (window->used < oldest->used)
			oldest = window;
	}
	close_window(peer, oldest);
	at = peer->xpmem->attach((struct xpmem_addr){ peer->apid, (int64_t)start }, WINDOW_SIZE,
				 NULL);
	if ((intptr_t)at == -1)
		return NULL;
	stats->nic_event[ZRNDV_SHM][ZRNDV_SHM_EV_XPMEM_ATTACH]++;
	*oldest = (struct window){ .at = at, .start = start };
	return oldest;
}

int zrndv_xpmem_move(struct zrndv_xpmem_peer *peer, struct zrndv_scopy_op *op,
		     struct zrndv_stats *stats)
{
	struct zrndv_span local = { op->local, op->local_count, 0, 0 };

	for (size_t i = 0; i < op->remote_count; i++) {
		uintptr_t address = (uintptr_t)op->remote[i].iov_base;
		uintptr_t end = address + op->remote[i].iov_len;

		for (; address < end; address += local.len, local.offset += local.len) {
			size_t within = address % WINDOW_SIZE;
			struct window *window = find_window(peer, address - within, stats);
			struct iovec mapped;

			if (!window)
				return -errno;
			window->used = ++peer->clock;
			local.len = zrndv_min(end - address, WINDOW_SIZE - within);
			mapped = (struct iovec){ window->at + within, local.len };
			/* The program may be watching the destination, so store each byte once. */
			if (op->write)
				zrndv_span_copy_once(
					(struct zrndv_span){ &mapped, 1, 0, local.len }, local);
			else
				zrndv_copy_out_once(&local, mapped.iov_base);
			op->moved += local.len;
		}
	}
	return 0;
}
