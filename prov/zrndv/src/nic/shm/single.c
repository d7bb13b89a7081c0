/* SPDX-License-Identifier: BSD-2-Clause */
#include "nic/shm/single.h"

#include <stdlib.h>

#include "base/log.h"
#include "nic/shm/backend.h"
#include "nic/shm/yama.h"

enum {
	CMA = 1 << ZRNDV_SINGLE_CMA,
	XPMEM = 1 << ZRNDV_SINGLE_XPMEM,
	KNEM = 1 << ZRNDV_SINGLE_KNEM,
};

struct zrndv_single {
	struct zrndv_stats *stats;
	enum zrndv_single_copy asked;
	uint64_t dma_threshold;
	unsigned int back_ends;
	int yama_scope;
	struct zrndv_knem knem;
	struct zrndv_xpmem *xpmem;
};

struct zrndv_single_peer {
	struct zrndv_single *single;
	unsigned int back_ends; /* those that both sides have */
	pid_t pid;
	uint64_t probe;
	bool admitted; /* through Yama */
	bool shut_out; /* by Yama, for good */
	bool reached;  /* by CMA */
	struct zrndv_xpmem_peer *xpmem;
};

const char *zrndv_single_explain(enum zrndv_single_copy back_end, int err)
{
	if (back_end == ZRNDV_SINGLE_CMA) {
		if (err == -ESRCH)
			return "the peer is in another PID namespace; let the two share one";
		if (zrndv_cma_open())
			return "process_vm_readv is refused, as by a container's seccomp filter; "
			       "allow it and process_vm_writev, or add CAP_SYS_PTRACE";
		if (zrndv_yama_scope())
			return "Yama refuses it; set kernel.yama.ptrace_scope to 0, or to 1 with "
			       "one launcher for all the processes";
		return "the kernel refuses access to the peer; run both with the same user, "
		       "groups and user namespace, and neither as set-user-ID";
	}
	switch (-err) {
	case ELIBACC:
		return "libxpmem.so.0 cannot be loaded; install it or add its folder to "
		       "LD_LIBRARY_PATH";
	case ENOENT:
	case ENODEV:
	case ENXIO:
		return "its device is not in /dev; load its kernel module";
	case EACCES:
	case EPERM:
		return "its device in /dev is closed to this user; make it readable and writable";
	case EPROTO:
		return "its kernel module has another interface version; install KNEM 1.1";
	default:
		return fi_strerror(-err);
	}
}

/* A back end that the user asked for by name does not fail in silence. */
static void report(const struct zrndv_single *single, enum zrndv_single_copy back_end, int err)
{
	const char *name = zrndv_single_copy_names[back_end];
	const char *why = zrndv_single_explain(back_end, err);

	if (single->asked == back_end)
		zrndv_alert("FI_ZRNDV_SINGLE_COPY=%s does not work, so data goes by copy: %s", name,
			    why);
	else
		zrndv_info("no single copy by %s: %s", name, why);
}

static void note_opened(struct zrndv_single *single, enum zrndv_single_copy back_end, int err)
{
	if (err)
		report(single, back_end, err);
	else
		single->back_ends |= 1U << back_end;
}

struct zrndv_single *zrndv_single_open(const struct zrndv_params *params, struct zrndv_stats *stats,
				       struct zrndv_single_card *card)
{
	struct zrndv_single *single = calloc(1, sizeof(*single));
	enum zrndv_single_copy asked = params->single_copy;

	*card = (struct zrndv_single_card){ 0 };
	if (!single)
		return NULL;
	single->stats = stats;
	single->asked = asked;
	single->dma_threshold = params->knem_dma_threshold;
	single->yama_scope = zrndv_yama_scope();
	if (asked == ZRNDV_SINGLE_AUTO || asked == ZRNDV_SINGLE_CMA)
		note_opened(single, ZRNDV_SINGLE_CMA, zrndv_cma_open());
	if (asked == ZRNDV_SINGLE_AUTO || asked == ZRNDV_SINGLE_KNEM)
		note_opened(single, ZRNDV_SINGLE_KNEM, zrndv_knem_open(&single->knem));
	if (asked == ZRNDV_SINGLE_XPMEM)
		note_opened(single, ZRNDV_SINGLE_XPMEM,
			    zrndv_xpmem_open(&single->xpmem, &card->xpmem_segment));
	if (!single->back_ends) {
		free(single);
		return NULL;
	}
	card->back_ends = single->back_ends;
	card->probe = zrndv_yama_flag();
	return single;
}

void zrndv_single_close(struct zrndv_single *single)
{
	if (!single)
		return;
	if (single->back_ends & KNEM)
		zrndv_knem_close(&single->knem);
	if (single->back_ends & XPMEM)
		zrndv_xpmem_close(single->xpmem);
	free(single);
}

static void drop(struct zrndv_single_peer *peer, enum zrndv_single_copy back_end, int err)
{
	report(peer->single, back_end, err);
	peer->back_ends &= ~(1U << back_end);
}

struct zrndv_single_peer *zrndv_single_meet(struct zrndv_single *single,
					    const struct zrndv_single_card *card, pid_t pid)
{
	struct zrndv_single_peer *peer = single ? calloc(1, sizeof(*peer)) : NULL;
	int err;

	if (!peer)
		return NULL;
	peer->single = single;
	peer->back_ends = single->back_ends & card->back_ends;
	peer->pid = pid;
	peer->probe = card->probe;
	if ((peer->back_ends & CMA) && !pid)
		drop(peer, ZRNDV_SINGLE_CMA, -ESRCH);
	if ((peer->back_ends & CMA) && single->yama_scope == 1) {
		err = zrndv_yama_admit(pid, card->probe);
		peer->admitted = err > 0;
		peer->shut_out = err < 0;
	}
	if ((peer->back_ends & XPMEM) &&
	    (err = zrndv_xpmem_meet(single->xpmem, card->xpmem_segment, &peer->xpmem)))
		drop(peer, ZRNDV_SINGLE_XPMEM, err);
	if (!peer->back_ends) {
		free(peer);
		return NULL;
	}
	return peer;
}

void zrndv_single_part(struct zrndv_single_peer *peer)
{
	if (!peer)
		return;
	if (peer->admitted)
		zrndv_yama_leave();
	if (peer->xpmem)
		zrndv_xpmem_part(peer->xpmem);
	free(peer);
}

bool zrndv_single_maps(const struct zrndv_single_peer *peer)
{
	return peer->xpmem;
}

/* We cannot try CMA in the peer's place, but what refuses it mostly refuses both ways. */
static bool needs_knem(struct zrndv_single_peer *peer)
{
	uint32_t word;

	if (!(peer->back_ends & KNEM))
		return false;
	if (!(peer->back_ends & CMA) || peer->shut_out)
		return true;
	/* Try again each time: under Yama the peer may be about to let us in. */
	if (!peer->reached)
		peer->reached = !zrndv_cma_peek(peer->pid, peer->probe, &word);
	return !peer->reached;
}

int zrndv_single_expose(struct zrndv_single_peer *peer, const struct zrndv_span *span,
			bool writable, struct zrndv_single_region *region)
{
	struct iovec iov[ZRNDV_IOV_MAX];
	size_t count = zrndv_span_slice(*span, iov);

	*region = (struct zrndv_single_region){ .count = count };
	for (size_t i = 0; i < count; i++) {
		region->iov[i].addr = (uintptr_t)iov[i].iov_base;
		region->iov[i].len = iov[i].iov_len;
	}
	if (!count || !needs_knem(peer))
		return 0;
	return zrndv_knem_pin(&peer->single->knem, iov, count, writable, &region->cookie);
}

void zrndv_single_hide(struct zrndv_single_peer *peer, uint64_t cookie)
{
	if (cookie)
		zrndv_knem_unpin(&peer->single->knem, cookie);
}

/* Checks the peer's word and cuts out both sides. Sets *total to the region's size. */
static int plan(const struct zrndv_span *span, const struct zrndv_single_region *region,
		struct zrndv_move *move, size_t *total)
{
	struct iovec iov[ZRNDV_IOV_MAX];
	size_t count = region->count;

	if (region->count > ZRNDV_IOV_MAX)
		return -FI_EINVAL;
	for (size_t i = 0; i < count; i++) {
		if (region->iov[i].len > UINTPTR_MAX ||
		    region->iov[i].addr > UINTPTR_MAX - region->iov[i].len)
			return -FI_EINVAL;
		iov[i] = (struct iovec){ zrndv_pointer(region->iov[i].addr), region->iov[i].len };
	}
	if (zrndv_iov_total(iov, count, total) || span->offset + span->len > *total)
		return -FI_EINVAL;
	move->len = span->len;
	move->local_count = zrndv_span_slice(*span, move->local);
	move->remote_count = zrndv_span_slice(
		(struct zrndv_span){ iov, count, span->offset, span->len }, move->remote);
	return 0;
}

static int move_by_cma(struct zrndv_single_peer *peer, struct zrndv_move *move)
{
	int err = zrndv_cma_move(peer->pid, move);

	if (err != -EPERM && err != -EACCES && err != -ENOSYS)
		return err;
	drop(peer, ZRNDV_SINGLE_CMA, err);
	return -FI_EPERM;
}

int zrndv_single_move(struct zrndv_single_peer *peer, const struct zrndv_span *span,
		      const struct zrndv_single_region *region, bool write, size_t *moved)
{
	struct zrndv_single *single = peer->single;
	struct zrndv_move move = { .write = write };
	enum zrndv_event event;
	size_t total;
	int err = plan(span, region, &move, &total);

	*moved = 0;
	if (err || !move.len)
		return err;
	if (peer->xpmem) {
		event = ZRNDV_EV_XPMEM_MOVE;
		err = zrndv_xpmem_move(peer->xpmem, &move, single->stats);
	} else if (region->cookie && (peer->back_ends & KNEM)) {
		bool dma = single->knem.has_dma && total >= single->dma_threshold;

		event = dma ? ZRNDV_EV_KNEM_DMA_MOVE : ZRNDV_EV_KNEM_MOVE;
		err = zrndv_knem_move(&single->knem, &move, region->cookie, span->offset, dma);
	} else if (peer->back_ends & CMA) {
		event = ZRNDV_EV_CMA_MOVE;
		err = move_by_cma(peer, &move);
	} else {
		return -FI_EPERM;
	}
	single->stats->event[event] += !err;
	*moved = move.moved;
	return err;
}
