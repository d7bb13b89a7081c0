/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Which single-copy back end serves each peer and each move, and what the user is told when one
 * does not work. `auto` prefers CMA, which needs no registration, and pins a buffer with KNEM only
 * for a peer that CMA cannot reach. XPMEM is used only when asked for, since it can raise SIGBUS.
 */
#include "nic/shm/scopy.h"

#include <stdlib.h>

#include "base/log.h"
#include "nic/shm/backend.h"
#include "nic/shm/yama.h"

enum {
	/* Bits of `back_ends`. */
	CMA = 1 << ZRNDV_SINGLE_CMA,
	XPMEM = 1 << ZRNDV_SINGLE_XPMEM,
	KNEM = 1 << ZRNDV_SINGLE_KNEM,
};

struct zrndv_scopy {
	struct zrndv_stats *stats;
	enum zrndv_single_copy asked;
	uint64_t dma_threshold;
	unsigned int back_ends;
	int yama_scope;
	struct zrndv_knem knem;
	struct zrndv_xpmem *xpmem;
};

struct zrndv_scopy_peer {
	struct zrndv_scopy *scopy;
	unsigned int back_ends; /* those that both sides have */
	pid_t pid;
	uint64_t probe_addr;
	bool granted;	  /* we called zrndv_yama_grant for it, and must revoke that */
	bool yama_denied; /* Yama keeps it from our memory, and we cannot change that */
	bool cma_works;	  /* we have read its probe_addr */
	struct zrndv_xpmem_peer *xpmem;
};

const char *zrndv_scopy_strerror(enum zrndv_single_copy back_end, int err)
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
static void report(const struct zrndv_scopy *scopy, enum zrndv_single_copy back_end, int err)
{
	const char *name = zrndv_single_copy_names[back_end];
	const char *why = zrndv_scopy_strerror(back_end, err);

	if (scopy->asked == back_end)
		zrndv_alert("FI_ZRNDV_SINGLE_COPY=%s does not work, so data goes by copy: %s", name,
			    why);
	else
		zrndv_info("no single copy by %s: %s", name, why);
}

static void note_opened(struct zrndv_scopy *scopy, enum zrndv_single_copy back_end, int err)
{
	if (err)
		report(scopy, back_end, err);
	else
		scopy->back_ends |= 1U << back_end;
}

struct zrndv_scopy *zrndv_scopy_open(const struct zrndv_params *params, struct zrndv_stats *stats,
				     struct zrndv_scopy_attr *attr)
{
	struct zrndv_scopy *scopy = calloc(1, sizeof(*scopy));
	enum zrndv_single_copy asked = params->single_copy;

	*attr = (struct zrndv_scopy_attr){ 0 };
	if (!scopy)
		return NULL;
	scopy->stats = stats;
	scopy->asked = asked;
	scopy->dma_threshold = params->knem_dma_threshold;
	scopy->yama_scope = zrndv_yama_scope();
	if (asked == ZRNDV_SINGLE_AUTO || asked == ZRNDV_SINGLE_CMA)
		note_opened(scopy, ZRNDV_SINGLE_CMA, zrndv_cma_open());
	if (asked == ZRNDV_SINGLE_AUTO || asked == ZRNDV_SINGLE_KNEM)
		note_opened(scopy, ZRNDV_SINGLE_KNEM, zrndv_knem_open(&scopy->knem));
	if (asked == ZRNDV_SINGLE_XPMEM)
		note_opened(scopy, ZRNDV_SINGLE_XPMEM,
			    zrndv_xpmem_open(&scopy->xpmem, &attr->xpmem_segment));
	if (!scopy->back_ends) {
		free(scopy);
		return NULL;
	}
	attr->back_ends = scopy->back_ends;
	attr->probe_addr = zrndv_yama_flag();
	return scopy;
}

void zrndv_scopy_close(struct zrndv_scopy *scopy)
{
	if (!scopy)
		return;
	if (scopy->back_ends & KNEM)
		zrndv_knem_close(&scopy->knem);
	if (scopy->back_ends & XPMEM)
		zrndv_xpmem_close(scopy->xpmem);
	free(scopy);
}

static void disable_back_end(struct zrndv_scopy_peer *peer, enum zrndv_single_copy back_end,
			     int err)
{
	report(peer->scopy, back_end, err);
	peer->back_ends &= ~(1U << back_end);
}

struct zrndv_scopy_peer *zrndv_scopy_peer_open(struct zrndv_scopy *scopy,
					       const struct zrndv_scopy_attr *attr, pid_t pid)
{
	struct zrndv_scopy_peer *peer = scopy ? calloc(1, sizeof(*peer)) : NULL;
	int err;

	if (!peer)
		return NULL;
	peer->scopy = scopy;
	peer->back_ends = scopy->back_ends & attr->back_ends;
	peer->pid = pid;
	peer->probe_addr = attr->probe_addr;
	if ((peer->back_ends & CMA) && !pid)
		disable_back_end(peer, ZRNDV_SINGLE_CMA, -ESRCH);
	if ((peer->back_ends & CMA) && scopy->yama_scope == 1) {
		err = zrndv_yama_grant(pid, attr->probe_addr);
		peer->granted = err > 0;
		peer->yama_denied = err < 0;
	}
	if ((peer->back_ends & XPMEM) &&
	    (err = zrndv_xpmem_peer_open(scopy->xpmem, attr->xpmem_segment, &peer->xpmem)))
		disable_back_end(peer, ZRNDV_SINGLE_XPMEM, err);
	if (!peer->back_ends) {
		free(peer);
		return NULL;
	}
	return peer;
}

void zrndv_scopy_peer_close(struct zrndv_scopy_peer *peer)
{
	if (!peer)
		return;
	if (peer->granted)
		zrndv_yama_revoke();
	if (peer->xpmem)
		zrndv_xpmem_peer_close(peer->xpmem);
	free(peer);
}

bool zrndv_scopy_uses_mapping(const struct zrndv_scopy_peer *peer)
{
	return peer->xpmem;
}

/*
 * Whether the peer needs KNEM to reach our buffers. We cannot test CMA in that direction, so we
 * test it in ours: what refuses one usually refuses both.
 */
static bool needs_knem(struct zrndv_scopy_peer *peer)
{
	uint32_t word;

	if (!(peer->back_ends & KNEM))
		return false;
	if (!(peer->back_ends & CMA) || peer->yama_denied)
		return true;
	/* Try again each time: under Yama the peer may be about to let us in. */
	if (!peer->cma_works)
		peer->cma_works = !zrndv_cma_peek(peer->pid, peer->probe_addr, &word);
	return !peer->cma_works;
}

int zrndv_scopy_reg(struct zrndv_scopy_peer *peer, const struct zrndv_span *span, bool writable,
		    struct zrndv_scopy_desc *desc)
{
	struct iovec iov[ZRNDV_IOV_MAX];
	size_t count = zrndv_span_slice(*span, iov);

	*desc = (struct zrndv_scopy_desc){ .count = count };
	for (size_t i = 0; i < count; i++) {
		desc->iov[i].addr = (uintptr_t)iov[i].iov_base;
		desc->iov[i].len = iov[i].iov_len;
	}
	if (!count || !needs_knem(peer))
		return 0;
	return zrndv_knem_pin(&peer->scopy->knem, iov, count, writable, &desc->cookie);
}

void zrndv_scopy_dereg(struct zrndv_scopy_peer *peer, uint64_t cookie)
{
	if (cookie)
		zrndv_knem_unpin(&peer->scopy->knem, cookie);
}

/* Validates `desc`, and fills `op` with the span's iovecs on both sides. *total is desc's size. */
static int prepare_op(const struct zrndv_span *span, const struct zrndv_scopy_desc *desc,
		      struct zrndv_scopy_op *op, size_t *total)
{
	struct iovec iov[ZRNDV_IOV_MAX];
	size_t count = desc->count;

	if (desc->count > ZRNDV_IOV_MAX)
		return -FI_EINVAL;
	for (size_t i = 0; i < count; i++) {
		if (desc->iov[i].len > UINTPTR_MAX ||
		    desc->iov[i].addr > UINTPTR_MAX - desc->iov[i].len)
			return -FI_EINVAL;
		iov[i] = (struct iovec){ zrndv_pointer(desc->iov[i].addr), desc->iov[i].len };
	}
	if (zrndv_iov_total(iov, count, total) || span->offset + span->len > *total)
		return -FI_EINVAL;
	op->len = span->len;
	op->local_count = zrndv_span_slice(*span, op->local);
	op->remote_count = zrndv_span_slice(
		(struct zrndv_span){ iov, count, span->offset, span->len }, op->remote);
	return 0;
}

static int move_by_cma(struct zrndv_scopy_peer *peer, struct zrndv_scopy_op *op)
{
	int err = zrndv_cma_move(peer->pid, op);

	if (err != -EPERM && err != -EACCES && err != -ENOSYS)
		return err;
	disable_back_end(peer, ZRNDV_SINGLE_CMA, err);
	return -FI_EPERM;
}

/* `offset` and `total` are KNEM's: where in the cookie's memory, and the size of the whole job. */
static int move(struct zrndv_scopy_peer *peer, struct zrndv_scopy_op *op, uint64_t cookie,
		uint64_t offset, size_t total)
{
	struct zrndv_scopy *scopy = peer->scopy;
	enum zrndv_shm_event event;
	int err;

	if (peer->xpmem) {
		event = ZRNDV_SHM_EV_XPMEM_MOVE;
		err = zrndv_xpmem_move(peer->xpmem, op, scopy->stats);
	} else if (cookie && (peer->back_ends & KNEM)) {
		bool dma = scopy->knem.has_dma && total >= scopy->dma_threshold;

		event = dma ? ZRNDV_SHM_EV_KNEM_DMA_MOVE : ZRNDV_SHM_EV_KNEM_MOVE;
		err = zrndv_knem_move(&scopy->knem, op, cookie, offset, dma);
	} else if (peer->back_ends & CMA) {
		event = ZRNDV_SHM_EV_CMA_MOVE;
		err = move_by_cma(peer, op);
	} else {
		return -FI_EPERM;
	}
	scopy->stats->nic_event[ZRNDV_SHM][event] += !err;
	return err;
}

int zrndv_scopy_move(struct zrndv_scopy_peer *peer, const struct zrndv_span *span,
		     const struct zrndv_scopy_desc *desc, bool write, size_t *moved)
{
	struct zrndv_scopy_op op = { .write = write };
	size_t total;
	int err = prepare_op(span, desc, &op, &total);

	if (!err && op.len)
		err = move(peer, &op, desc->cookie, span->offset, total);
	*moved = op.moved;
	return err;
}

bool zrndv_scopy_reaches_all(const struct zrndv_scopy_peer *peer)
{
	return peer->back_ends & (CMA | XPMEM);
}

bool zrndv_scopy_has_knem(const struct zrndv_scopy_peer *peer)
{
	return peer->back_ends & KNEM;
}

/* It sets only the iovecs that are used: clearing them all would show in a short write's time. */
static int prepare_at(const struct zrndv_span *span, uint64_t at, bool write,
		      struct zrndv_scopy_op *op)
{
	op->local_count = zrndv_span_slice(*span, op->local);
	op->remote[0] = (struct iovec){ zrndv_pointer(at), span->len };
	op->remote_count = 1;
	op->len = span->len;
	op->write = write;
	op->moved = 0;
	return at > UINTPTR_MAX - span->len ? -FI_EINVAL : 0;
}

int zrndv_scopy_peek(void *arg, void *to, uint64_t address, size_t len)
{
	struct zrndv_scopy_peer *peer = arg;
	struct zrndv_scopy_op op;
	int err = prepare_at(&(struct zrndv_span){ &(struct iovec){ to, len }, 1, 0, len }, address,
			     false, &op);

	if (err)
		return err;
	if (peer->xpmem)
		return zrndv_xpmem_move(peer->xpmem, &op, peer->scopy->stats);
	return peer->back_ends & CMA ? move_by_cma(peer, &op) : -FI_EPERM;
}

int zrndv_scopy_move_at(struct zrndv_scopy_peer *peer, const struct zrndv_span *span,
			uint64_t cookie, uint64_t at, bool write, size_t *moved)
{
	struct zrndv_scopy_op op;
	int err = prepare_at(span, at, write, &op);

	assert(!cookie || (zrndv_scopy_has_knem(peer) && !peer->xpmem));
	err = err ? err : move(peer, &op, cookie, at, span->len);
	*moved = op.moved;
	return err;
}

int zrndv_scopy_pin(struct zrndv_scopy *scopy, struct iovec memory, bool writable, uint64_t *cookie)
{
	if (!(scopy->back_ends & KNEM))
		return -FI_EOPNOTSUPP;
	return zrndv_knem_pin(&scopy->knem, &memory, 1, writable, cookie);
}

void zrndv_scopy_unpin(struct zrndv_scopy *scopy, uint64_t cookie)
{
	zrndv_knem_unpin(&scopy->knem, cookie);
}
