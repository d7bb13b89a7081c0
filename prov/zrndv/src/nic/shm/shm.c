/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The shared-memory transport's descriptor, and the opening and closing of its NIC and links.
 *
 * Each side makes its half of a link by itself: shm_create_link makes the ring that we write, so we
 * can send before the peer has answered. The handshake passes two descriptors, that ring's and our
 * arena's, and shm_accept maps the two that come from the peer.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fd.h"
#include "nic/shm/backend.h"
#include "nic/shm/polling.h"

/* How often to check whether the peers of closed links have finished with our chunks. */
#define REAP_EVERY (10 * ZRNDV_MS)

/* The contents of our zrndv_local_address. */
struct shm_address {
	struct zrndv_scopy_attr scopy;
	uint64_t sleeps; /* not 0 if this side may sleep, and so needs waking */
};

_Static_assert(sizeof(struct shm_address) == sizeof(struct zrndv_local_address),
	       "part of the wire format");

static bool shm_poll(struct zrndv_nic *nic)
{
	return zrndv_shm_poll(nic, nic->env->callbacks->deliver);
}

/* Closing loses nothing, since the ring and the chunks last as long as the peer refers to them. */
static bool shm_finish(struct zrndv_link *link)
{
	/* Release: a reader that sees the goodbye sees every frame before it. */
	atomic_store_explicit(&zrndv_shm_link_of(link)->tx->goodbye, 1, memory_order_release);
	return true;
}

/* Frees the closed links whose peers have since read their chunks, or gone. */
static void reap_closed_links(struct zrndv_shm *shm)
{
	struct zrndv_shm_link *link;

	ZRNDV_FOREACH_SAFE(link, &shm->pool.holders, holder_entry)
		if (link->closed)
			zrndv_shm_pool_release_link(link, zrndv_lease_is_held(link));
}

static void shm_tick(struct zrndv_nic *nic, uint64_t now)
{
	struct zrndv_shm *shm = zrndv_shm_of(nic);

	zrndv_shm_polling_tick(nic, now);
	if (zrndv_unlikely(now >= shm->reap_at)) {
		shm->reap_at = now + REAP_EVERY;
		reap_closed_links(shm);
	}
}

static void shm_close(struct zrndv_link *base)
{
	struct zrndv_shm_link *link = zrndv_shm_link_of(base);
	bool still_read = link->held && zrndv_lease_is_held(link);
	bool needs_socket = still_read && !link->lease;

	assert(!link->closed);
	if (link->rx) {
		zrndv_shm_remove_reader(link);
		/*
		 * A tail beyond anything that can have been written frees all the writer's chunks.
		 */
		atomic_store(&link->rx->tail, link->rx_tail + 2 * ZRNDV_RING_LINES);
	}
	zrndv_shm_of(base->nic)->launched -= link->shuttles.launched;
	zrndv_shm_unblock(link);
	zrndv_memfd_unmap(link->rx, sizeof(struct zrndv_ring_file));
	zrndv_memfd_unmap(link->peer_arena, sizeof(*link->peer_arena));
	if (link->scopy_local)
		zrndv_scopy_peer_close(link->scopy_local);
	if (link->scopy_remote)
		zrndv_scopy_peer_close(link->scopy_remote);
	zrndv_fd_close(&link->pidfd);
	/*
	 * The link must outlive this call if the peer may still read its chunks. Without a lease,
	 * only the socket can tell us when the peer has gone, so keep a duplicate of it. The
	 * shutdown shows the peer the end of file that the duplicate would otherwise hide.
	 */
	if (needs_socket)
		shutdown(link->sock, SHUT_WR);
	link->sock = needs_socket ? ZRNDV_FD_OPEN(fcntl(link->sock, F_DUPFD_CLOEXEC, 0)) : -1;
	reap_closed_links(zrndv_shm_of(base->nic));
	zrndv_shm_pool_release_link(link, still_read);
}

static void shm_destroy(struct zrndv_nic *nic)
{
	struct zrndv_shm *shm = zrndv_shm_of(nic);

	assert(!shm->reader_count && TAILQ_EMPTY(&shm->blocked));
	zrndv_shm_pool_destroy(&shm->pool);
	if (shm->scopy)
		zrndv_scopy_close(shm->scopy);
	zrndv_memfd_unmap(shm->arena, sizeof(*shm->arena));
	zrndv_fd_close(&shm->arena_fd);
	free(shm->readers);
	free(shm->free_indices);
	free(shm);
}

static const struct zrndv_nic_ops shm_ops = {
	.poll = shm_poll,
	.tick = shm_tick,
	.arm = zrndv_shm_arm,
	.disarm = zrndv_shm_disarm,
	.destroy = shm_destroy,
	.send = zrndv_shm_send,
	.drain = zrndv_shm_drain,
	.finish = shm_finish,
	.close = shm_close,
	.mem_reg = zrndv_shm_mem_reg,
	.mem_revoke = zrndv_shm_mem_revoke,
	.mem_dereg = zrndv_shm_mem_dereg,
	.get = zrndv_shm_get,
	.put = zrndv_shm_put,
};

static struct zrndv_nic *shm_open_nic(const struct zrndv_nic_env *env, zrndv_control_fn *control)
{
	struct zrndv_shm *shm = calloc(1, sizeof(*shm));

	if (!shm)
		return NULL;
	shm->arena = zrndv_memfd_create("zrndv-arena", sizeof(*shm->arena),
					sizeof(shm->arena->doorbell), &shm->arena_fd);
	if (!shm->arena) {
		free(shm);
		return NULL;
	}
	shm->nic = (struct zrndv_nic){ .ops = &shm_ops, .env = env, .fd = -1, .busy = true };
	shm->scopy = zrndv_scopy_open(env->params, env->stats, &shm->scopy_attr);
	TAILQ_INIT(&shm->blocked);
	zrndv_shm_pool_init(&shm->pool);
	return &shm->nic;
}

static int shm_create_link(struct zrndv_nic *nic, int sock, pid_t pid, struct zrndv_link **out,
			   struct zrndv_local_address *address, int fds[ZRNDV_LOCAL_FDS])
{
	struct zrndv_shm *shm = zrndv_shm_of(nic);
	struct shm_address ours = { shm->scopy_attr, nic->env->sleeps };
	struct zrndv_shm_link *link = calloc(1, sizeof(*link));

	if (!link)
		return -FI_ENOMEM;
	link->tx = zrndv_memfd_create("zrndv-ring", sizeof(struct zrndv_ring_file),
				      sizeof(*link->tx), &fds[0]);
	fds[1] = link->tx ? zrndv_lease_grant(shm, link) : -errno;
	if (fds[1] < 0) {
		int err = fds[1];

		zrndv_fd_close(&fds[0]);
		zrndv_fd_close(&fds[1]);
		zrndv_memfd_unmap(link->tx, sizeof(struct zrndv_ring_file));
		free(link);
		return err;
	}
	link->head = link->tx_tail = link->rx_tail = ZRNDV_RING_START;
	atomic_init(&link->tx->tail, ZRNDV_RING_START);
	link->sock = sock;
	link->pid = pid;
	link->pidfd = -1;
	/* We may have to register buffers before the peer's attributes come: assume ours. */
	if (shm->scopy)
		link->scopy_local = zrndv_scopy_peer_open(shm->scopy, &shm->scopy_attr, pid);
	link->link = (struct zrndv_link){
		.ops = &shm_ops,
		.nic = nic,
		.transport = ZRNDV_SHM,
		.threshold = 256 * ZRNDV_KIB,
		.rts_eager_len = 64 * ZRNDV_KIB,
		.segment = ZRNDV_MIB,
		.can_get = link->scopy_local,
		.can_put = link->scopy_local,
		.mover = ZRNDV_MOVER_AUTO,
	};
	memcpy(address->bytes, &ours, sizeof(ours));
	*out = &link->link;
	return 0;
}

static int shm_accept(struct zrndv_link *base, const struct zrndv_local_address *address,
		      const int fds[ZRNDV_LOCAL_FDS])
{
	struct zrndv_shm_link *link = zrndv_shm_link_of(base);
	struct shm_address theirs;
	int err;

	assert(!link->rx);
	memcpy(&theirs, address->bytes, sizeof(theirs));
	link->peer_arena = zrndv_memfd_attach(fds[1], sizeof(*link->peer_arena));
	if (!link->peer_arena)
		return -errno;
	mprotect(link->peer_arena->pool, sizeof(link->peer_arena->pool), PROT_READ);
	link->rx = zrndv_memfd_attach(fds[0], sizeof(struct zrndv_ring_file));
	if (!link->rx)
		return -errno;
	err = zrndv_shm_add_reader(link);
	if (err) {
		zrndv_memfd_unmap(link->rx, sizeof(struct zrndv_ring_file));
		link->rx = NULL;
		return err;
	}
	link->peer_sleeps = theirs.sleeps;
	if (link->scopy_local)
		link->scopy_remote = zrndv_scopy_peer_open(zrndv_shm_of(base->nic)->scopy,
							   &theirs.scopy, link->pid);
	base->can_get = base->can_put = link->scopy_remote;
	return 0;
}

const struct zrndv_transport_desc zrndv_shm_transport = {
	.open = shm_open_nic,
	.event_names = {
		[ZRNDV_SHM_EV_CMA_MOVE] = "cma_move",
		[ZRNDV_SHM_EV_KNEM_MOVE] = "knem_move",
		[ZRNDV_SHM_EV_KNEM_DMA_MOVE] = "knem_dma_move",
		[ZRNDV_SHM_EV_XPMEM_MOVE] = "xpmem_move",
		[ZRNDV_SHM_EV_XPMEM_ATTACH] = "xpmem_attach",
		[ZRNDV_SHM_EV_SHUTTLE] = "shuttle",
	},
	.reach = ZRNDV_REACH_LOCAL,
	.local = {
		.possible = zrndv_shm_possible,
		.create_link = shm_create_link,
		.accept = shm_accept,
		.wake = zrndv_shm_schedule_poll,
		.resend = zrndv_shm_resend,
		.salvage = zrndv_shm_salvage,
	},
};
